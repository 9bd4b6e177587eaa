#include "toolkit/service/folders.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

namespace steptare::internal {

namespace fs = std::filesystem;

bool Folders::Refresh(const std::string& path, File& file) {
  const fs::path& root = *file.root;
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return false;
  if (S_ISLNK(status.st_mode)) {
    std::error_code error;
    const fs::path inside =
        fs::canonical(path, error).lexically_relative(fs::canonical(root, error));
    if (inside.empty() || *inside.begin() == ".." || stat(path.c_str(), &status) != 0) status = {};
  }
  const decltype(file.stamp) stamp(status.st_size, status.st_mtime, status.st_ino);
  if (stamp == file.stamp) return false;
  const bool grew = file.logs.size() == 1 && file.logs[0].spool == nullptr &&
                    std::get<2>(file.stamp) == status.st_ino && !file.logs[0].finished &&
                    status.st_size >= file.logs[0].size && IsNamedAsLog(path);
  if (!file.run.empty()) disturbed_.push_back(file.run);
  file = {.stamp = stamp, .root = &root, .seen = file.seen};
  if (status.st_size == 0 || !S_ISREG(status.st_mode)) return true;
  try {
    std::vector<Extent> extents(1, {.path = path, .size = status.st_size});
    if (!grew) extents = ExtentsOf(path);
    for (const Extent& extent : extents) file.logs.push_back(ReadOutline(extent));
  } catch (const BadLog& error) {
    if (IsNamedAsLog(path)) file.fault = error.what();
  }
  return true;
}

bool Folders::Look(bool all, const std::function<bool(const std::string&)>& followed) {
  const UnixTime long_ago = std::chrono::system_clock::now() - std::chrono::minutes(1);
  bool changed = false;
  std::map<std::string, std::string> faults;
  const auto unreadable = [&](const fs::path& folder, const std::string& fault) {
    faults[folder.native()] = fault;
  };
  for (const fs::path& root : roots_) {
    try {
      for (const std::string& path : list_(root, unreadable)) {
        File& file = files_[path];
        file.root = &root;
        file.seen = true;
        const auto rests = [&](const LogOutline& log) {
          if (log.header.next_part > Duration::zero()) return true;  // It never grows.
          // One that has made no step may yet turn out to resume another.
          return log.finished ? log.last_write < long_ago : log.made_steps && followed(path);
        };
        if (all || (file.logs.empty() && file.run.empty()) ||
            !std::ranges::all_of(file.logs, rests))
          changed = Refresh(path, file) || changed;
      }
    } catch (const BadLog& error) {
      if (std::error_code ignored; fs::exists(root, ignored)) faults[root.native()] = error.what();
    }
  }
  for (const auto& [path, file] : files_) {
    if (!file.seen && !file.run.empty()) disturbed_.push_back(file.run);
  }
  changed =
      std::erase_if(files_, [](const auto& file) { return !file.second.seen; }) > 0 || changed;
  for (auto& [path, file] : files_) file.seen = false;
  return std::exchange(faults_, faults) != faults || changed;
}

void Folders::PutAway(const std::string& path, const std::string& run) {
  File& file = files_.at(path);
  file.logs = std::vector<LogOutline>();
  file.run = run;
}

void Folders::TakeOut(const std::string& path) {
  const auto found = files_.find(path);
  if (found == files_.end() || found->second.run.empty()) return;
  File& file = found->second;
  file = {.root = file.root};
  Refresh(path, file);
  file.is_new = false;
}

void Folders::ForEachLog(const std::function<void(const LogOutline&, bool, bool)>& visit) const {
  for (const auto& [path, file] : files_) {
    for (const LogOutline& log : file.logs) visit(log, file.is_new, file.logs.size() == 1);
  }
}

std::vector<LogOutline> Folders::Logs() {
  std::size_t count = 0;
  for (const auto& [path, file] : files_) count += file.logs.size();
  std::vector<LogOutline> logs;
  logs.reserve(count);
  for (auto& [path, file] : files_) {
    logs.insert(logs.end(), file.logs.begin(), file.logs.end());
    file.is_new = false;
  }
  return WholeLogs(std::move(logs), IgnoreWarning);
}

std::map<std::string, std::string> Folders::Faults() const {
  std::map<std::string, std::string> faults = faults_;
  for (const auto& [path, file] : files_) {
    if (!file.fault.empty()) faults[path] = file.fault;
  }
  return faults;
}

}  // namespace steptare::internal
