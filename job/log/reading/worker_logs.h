// Follows the logs that a script's workers write into a folder, for the script's own process.
// While none grows, a call costs next to nothing. One thread at a time.
#pragma once

#include <map>
#include <set>

#include "job/log/reading/folder_listing.h"
#include "job/log/reading/replay.h"

namespace steptare::internal {

class WorkerLogs {
 public:
  WorkerLogs(std::filesystem::path folder, const std::string& starter)
      : listing_(std::move(folder), [mark = WorkerMark(starter)](std::string_view name) {
          return name.find(mark) != name.npos;
        }) {}

  // The job of `starter` and its workers, or null while none has a step. Throws BadLog.
  std::shared_ptr<WorldView> With(const Process& starter);
  bool AnyRunning() const;

 private:
  struct Group {
    std::optional<Player> player;  // While it runs.
    std::size_t files = 0;
    Process so_far;
  };

  bool TakeNewLogs(UnixTime now);

  FolderListing listing_;
  std::set<std::string> known_;
  std::vector<LogOutline> open_;  // But for those of single processes that have ended.
  std::map<std::string, Group> groups_;
  std::optional<Process> sum_;
};

}  // namespace steptare::internal
