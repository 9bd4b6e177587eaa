// Sends a run's metrics to a Prometheus Pushgateway, for jobs that cannot be scraped:
//
//   auto push = std::make_shared<steptare::Pushgateway>(run.snapshots(), "gateway:9091");
//   run.AddExporter(push, push->options());
//
// Each push replaces the group {job, run, rank}. The run owns the exporter, and calls it from one
// thread. It uses the machine's libcurl, which is loaded when the first one is made.
#pragma once

#include <chrono>
#include <span>
#include <string>
#include <string_view>

#include "steptare/exporter.h"
#include "steptare/snapshot_source.h"

namespace steptare {

struct PushOptions {
  std::string job = "steptare";
  Duration interval = std::chrono::seconds(10);
  // For each push, and for the end of the run as a whole.
  Duration timeout = std::chrono::seconds(5);
  // Removes the group at the end, in place of the last push. A Pushgateway forgets nothing itself.
  bool delete_at_end = false;
  // Certificates to trust for https, in place of the machine's.
  std::string ca_file;
};

class Pushgateway final : public Exporter {
 public:
  // `address` is [http:// or https://][USER:PASSWORD@]HOST[:PORT][/PATH]. A malformed one, or a bad
  // option, throws std::invalid_argument. A machine without libcurl fails each push instead.
  Pushgateway(SnapshotSource source, std::string_view address, PushOptions options = {});

  // For Run::AddExporter.
  ExporterOptions options() const;

  // Throws std::runtime_error with the cause. A push under way is given up when the run finishes,
  // so that the last one has its time. In a job of several ranks, pushes but the last are passed
  // over as far as it takes to leave the gateway idle for half of the time.
  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override;

 private:
  void Pace(std::chrono::steady_clock::time_point start, int ranks);

  SnapshotSource source_;
  PushOptions options_;
  std::string gateway_;
  std::string credentials_;
  std::chrono::steady_clock::time_point next_push_;
  bool warned_ = false;
};

}  // namespace steptare
