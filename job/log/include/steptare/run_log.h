// Keeps a run on disk for the `steptare` command: one new JSON Lines file for each rank and
// attempt, of at most 50 MB a day. docs/run-log.md gives the format.
//
//   auto log = std::make_shared<steptare::RunLog>("runs");
//   run.AddExporter(log, log->options());
//
// One RunLog serves one run. All writing is on the exporter's thread; a fault such as a full disk
// is counted and logged there, and the next call tries again.
#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "steptare/exporter.h"

namespace steptare {

namespace internal {
struct LogHeader;
}

class RunLog final : public Exporter {
 public:
  // The folder is made when it is first needed. Throws std::invalid_argument if its name is empty.
  explicit RunLog(std::filesystem::path folder);
  RunLog(std::filesystem::path folder, const internal::LogHeader& header);
  ~RunLog() override;

  ExporterOptions options() const;

  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override;

 private:
  class Writer;
  std::unique_ptr<Writer> writer_;
};

}  // namespace steptare
