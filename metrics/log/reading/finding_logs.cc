#include "metrics/log/reading/finding_logs.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <tuple>

#include "metrics/log/log_file.h"

namespace steptare::internal {
namespace {

namespace fs = std::filesystem;

void AddFiles(const fs::path& folder, std::vector<fs::path>& files, std::error_code& error) {
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    std::error_code ignored;
    // macOS leaves a hidden ._ twin beside each file that it copies.
    if (name.starts_with('.')) continue;
    if (entry->is_directory(ignored)) {
      if (!entry->is_symlink(ignored)) AddFiles(entry->path(), files, ignored);
    } else if ((name.ends_with(".jsonl") || name.ends_with(".jsonl.gz")) &&
               !entry->is_other(ignored)) {
      files.push_back(entry->path());
    }
  }
}

std::string SomeNamesIn(const fs::path& folder) {
  std::string names;
  std::error_code error;
  int count = 0;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (++count > 3) return names + " and more";
    names += (count == 1 ? ". It holds " : ", ") + entry->path().filename().string();
  }
  return names;
}

void AddLogsIn(const fs::path& folder, const Warn& warn, std::vector<LogOutline>& logs) {
  const std::size_t before = logs.size();
  std::vector<std::string> faults;
  for (const fs::path& path : LogFilesIn(folder)) {
    // Subfolders hold much else, such as data.
    const bool is_ours = IsNamedAsLog(path);
    const bool is_near = (path.parent_path() / "") == (folder / "");
    try {
      if (std::error_code error; fs::file_size(path, error) == 0) {
        if (is_ours || is_near) warn(path.string() + ": skipped, because it is empty");
        continue;
      }
      for (const Extent& extent : ExtentsOf(path)) logs.push_back(ReadOutline(extent));
    } catch (const ForeignFile& foreign) {
      if (is_ours) faults.emplace_back(foreign.what());
      if (!is_ours && is_near) warn(std::string(foreign.what()) + "; skipped");
    } catch (const BadLog& damage) {
      if (is_ours || is_near) faults.emplace_back(damage.what());
    }
  }
  if (logs.size() > before) {
    for (const std::string& fault : faults)
      warn(fault + "; skipped, so its run may lack a rank or an attempt");
    return;
  }
  if (!faults.empty()) throw BadLog(faults.front());
  throw BadLog(folder.string() +
               ": no run log (*.jsonl or *.jsonl.gz) in this folder or below it: give the one that "
               "was the run's log_dir or STEPTARE_LOG_DIR, or name the file" +
               SomeNamesIn(folder));
}

}  // namespace

std::vector<fs::path> LogFilesIn(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  AddFiles(folder, files, error);
  if (error) throw BadLog(folder.string() + ": " + error.message());
  std::ranges::sort(files, {}, &fs::path::native);
  return files;
}

std::vector<LogOutline> WithoutCopies(std::vector<LogOutline> found, const Warn& warn) {
  std::ranges::stable_sort(found, std::greater(), &LogOutline::last_write);
  std::map<std::tuple<UnixTime, std::string, std::int64_t, std::string, int>, fs::path> seen;
  std::vector<LogOutline> logs;
  for (LogOutline& log : found) {
    const LogHeader& header = log.header;
    const auto [first, is_new] = seen.try_emplace(
        {header.start, header.host, header.pid, header.identity.run, header.identity.rank},
        log.path);
    if (is_new) {
      logs.push_back(std::move(log));
    } else if (std::error_code ignored; !fs::equivalent(first->second, log.path, ignored)) {
      warn(log.path.string() + ": skipped, because it is a copy of " + first->second.string());
    }
  }
  return logs;
}

std::vector<LogOutline> FindLogs(const std::vector<fs::path>& paths, const Warn& warn) {
  std::vector<LogOutline> found;
  for (const fs::path& path : paths) {
    if (std::error_code ignored; fs::is_directory(path, ignored)) {
      AddLogsIn(path, warn, found);
    } else {
      for (const Extent& extent : ExtentsOf(path)) found.push_back(ReadOutline(extent));
    }
  }
  return WithoutCopies(std::move(found), warn);
}

Writer WriterOf(const LogOutline& log) {
  struct flock lock{.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = kLockedByte, .l_len = 1};
  const int file =
      log.spool != nullptr ? -1 : open(log.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const bool locked = file >= 0 && fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  if (file >= 0) close(file);
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  // Where /proc hides other users' processes, it hides the first one too.
  if (log.header.host != host.data() || access("/proc/1/stat", R_OK) != 0)
    return locked ? Writer::kAlive : Writer::kUnknown;
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(log.header.pid) + "/stat"), status);
  const std::size_t name_end = status.rfind(") ");
  const char state = name_end == status.npos ? 'X' : status[name_end + 2];
  if (locked)
    return state == 'T' && lock.l_pid == log.header.pid ? Writer::kStopped : Writer::kAlive;
  return state == 'X' || state == 'Z' ? Writer::kGone : Writer::kUnknown;
}

}  // namespace steptare::internal
