// The live world view. On every rank but 0 this exporter puts a report into the store; on rank 0 it
// merges them, and the run's snapshots carry the result. Exporters starts one for `merge_ranks`.
//
//   auto merge = std::make_shared<steptare::RankMerge>(run.snapshots(), steptare::TcpStore());
//   run.AddExporter(merge, merge->options());
#pragma once

#include <filesystem>
#include <future>
#include <memory>
#include <optional>
#include <string>

#include "steptare/exporter.h"
#include "steptare/snapshot_source.h"
#include "steptare/store.h"
#include "trainer/ranks/collector.h"

namespace steptare {

struct MergeOptions {
  // The same on all ranks. By default 2 s, or 1 ms for each rank if that is more.
  std::optional<Duration> interval;
  // How long rank 0 waits at its end for the others'. By default the interval and 1 s, from 3 s to
  // 10 s.
  std::optional<Duration> last_wait;
  // This rank's endpoint, as PrometheusServer::address() gives it.
  std::string address;
  // Where rank 0 lists all ranks' endpoints for Prometheus's `file_sd_configs`.
  std::filesystem::path targets_file;
  // What the keys in the store begin with; the same on all ranks. By default the run's name, and
  // how many runs of that name this rank has merged before in this process.
  std::string key;
  // Nobody asked for it. While there is no store, or no other rank has a run of this name, nothing
  // is said and only a run of a few seconds waits at its end.
  bool if_possible = false;
};

class RankMerge final : public Exporter {
 public:
  // A job of one rank needs no store. Throws std::invalid_argument for a bad option.
  RankMerge(SnapshotSource source, std::shared_ptr<Store> store, MergeOptions options = {});

  ExporterOptions options() const;
  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override;

  // Wraps an exporter of the same run, so that its last call has the final world view, and extends
  // its timeout to allow for that.
  std::shared_ptr<Exporter> Before(std::shared_ptr<Exporter> exporter,
                                   ExporterOptions& its_options) const;

 private:
  void Publish(const Snapshot& snapshot, std::span<const TareEvent> events);
  void Merge(const Snapshot& snapshot, std::span<const TareEvent> events);
  void ReadOthers(bool last);
  void WarnOfSilence(const WorldView& view);
  void OfferTargets();
  bool IsAlone() const { return options_.if_possible && !collector_->HasHeard(); }

  const SnapshotSource source_;
  const MergeOptions options_;
  const std::shared_ptr<Store> store_;
  std::promise<void> final_view_;
  const std::shared_future<void> has_final_view_ = final_view_.get_future();
  // For how many more calls the store may still be starting.
  int quiet_calls_ = internal::kPatience;
  internal::Report report_;
  std::optional<internal::Collector> collector_;  // On rank 0 only.
  int silent_ = 0;
  std::string targets_;
  std::string jobs_page_;
  unsigned publications_ = 0;
  std::int64_t reads_ = 0;
};

}  // namespace steptare
