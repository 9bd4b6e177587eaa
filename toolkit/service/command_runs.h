// The runs of the processes below one `steptare run`, which are known by a mark in the names of
// their logs. Any thread may call it.
#pragma once

#include <atomic>
#include <set>

#include "job/log/reading/folder_listing.h"
#include "steptare/snapshot_source.h"
#include "toolkit/service/site.h"

namespace steptare::internal {

class CommandRuns {
 public:
  // Routes may be answering when the process ends, so it is never destroyed.
  CommandRuns(const std::filesystem::path& folder, std::string mark);

  // Call it about once a second, with the run of the command's own process. While that has no
  // phase, it makes way: its endpoint shows these runs.
  void Follow(const SnapshotSource& source, const Snapshot& own);

  // At the end, once those that are ending have ended or `wait` is over: the runs whose rank 0 is
  // below the command, oldest first.
  std::vector<Job> Last(Duration wait);
  // After Last: whether any process below has a run, if only as another rank.
  bool HasRuns() const { return has_runs_; }

 private:
  bool Fits(std::string_view name) const;
  bool IsOurs(const std::string& path) const { return path.find(mark_) != path.npos; }
  void Update(bool afresh);

  const std::string mark_;
  const UnixTime start_ = std::chrono::system_clock::now();
  std::mutex mutex_;
  std::set<std::string> joined_;  // The FileLead of each run that has ranks on other hosts.
  FolderListing listing_;
  Runs runs_;
  const Routes routes_;
  std::atomic<bool> has_runs_{false};
  bool has_warned_ = false;
};

}  // namespace steptare::internal
