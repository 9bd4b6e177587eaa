// The logs in some folders, as they come, change and go. It polls, since shared disks give no
// events, and follows no link out of the folders. One thread at a time.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "job/log/reading/runs.h"

namespace steptare::internal {

class Folders {
 public:
  using Lister = std::function<decltype(LogFilesIn)>;

  explicit Folders(std::vector<std::filesystem::path> roots, Lister list = LogFilesIn)
      : roots_(std::move(roots)), list_(std::move(list)) {}

  // Tells whether files have come, gone or changed. Logs that are `followed` count only if `all`,
  // and so do those that ended long ago.
  bool Look(bool all, const std::function<bool(const std::string&)>& followed);

  // Of a file that is put away, only the size and time are kept, until it is taken out or changes.
  void PutAway(const std::string& path, const std::string& run);
  void TakeOut(const std::string& path);
  // Those of which a file that was put away has changed or gone, since the last call.
  std::vector<std::string> DisturbedRuns() { return std::exchange(disturbed_, {}); }

  // Each log that is not put away, whether it is new since the last call of Logs, and whether its
  // file holds no other.
  void ForEachLog(
      const std::function<void(const LogOutline&, bool is_new, bool alone)>& visit) const;
  std::vector<LogOutline> Logs();
  // By file, and by folder that cannot be read.
  std::map<std::string, std::string> Faults() const;

 private:
  struct File {
    std::tuple<std::int64_t, std::int64_t, std::uint64_t> stamp;
    std::vector<LogOutline> logs;
    std::string fault;
    std::string run;  // Its id, while the file is put away.
    const std::filesystem::path* root = nullptr;
    bool seen = false;
    bool is_new = true;
  };

  bool Refresh(const std::string& path, File& file);

  std::vector<std::filesystem::path> roots_;
  Lister list_;
  std::map<std::string, File> files_;
  std::map<std::string, std::string> faults_;
  std::vector<std::string> disturbed_;
};

}  // namespace steptare::internal
