// The logs in some folders, as they come, change and go. It polls, since shared disks give no
// events, and follows no link out of the folders. One thread at a time.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "job/log/reading/runs.h"

namespace steptare::internal {

class Folders {
 public:
  explicit Folders(std::vector<std::filesystem::path> roots) : roots_(std::move(roots)) {}

  // Tells whether files have come, gone or changed. Logs that are `followed` count only if `all`,
  // and so do those that ended long ago.
  bool Look(bool all, const std::function<bool(const std::string&)>& followed);

  std::vector<LogOutline> Logs() const;
  // By file, and by folder that cannot be read.
  std::map<std::string, std::string> Faults() const;

 private:
  struct File {
    std::tuple<std::int64_t, std::int64_t, std::uint64_t> stamp;
    std::vector<LogOutline> logs;
    std::string fault;
    bool seen = false;
  };

  bool Refresh(const std::filesystem::path& root, const std::filesystem::path& path, File& file);

  std::vector<std::filesystem::path> roots_;
  std::map<std::string, File> files_;
  std::map<std::string, std::string> faults_;
};

}  // namespace steptare::internal
