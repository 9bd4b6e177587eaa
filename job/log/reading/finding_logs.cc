#include "job/log/reading/finding_logs.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <set>
#include <span>
#include <tuple>

#include "base/process/proc.h"
#include "base/text/format.h"
#include "job/log/log_file.h"

namespace steptare::internal {
namespace {

namespace fs = std::filesystem;

void AddFiles(const fs::path& folder, std::vector<std::string>& files, const Unreadable& unreadable,
              std::error_code& error) {
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    std::error_code ignored;
    // macOS leaves a hidden ._ twin beside each file that it copies.
    if (name.starts_with('.')) continue;
    if (entry->is_directory(ignored)) {
      // Only root can read that one, at the top of many a volume.
      if (entry->is_symlink(ignored) || name == "lost+found") continue;
      std::error_code below;
      AddFiles(entry->path(), files, unreadable, below);
      if (below && below != std::errc::no_such_file_or_directory)
        unreadable(entry->path(), entry->path().string() + ": " + below.message());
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
  const auto unreadable = [&](const fs::path& /*below*/, const std::string& fault) {
    faults.push_back(fault);
  };
  for (const std::string& name : LogFilesIn(folder, unreadable)) {
    const fs::path path = name;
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

// Of what one writer wrote, and never empty.
LogOutline Joined(std::vector<LogOutline> parts, const Warn& warn) {
  // The latest first. One that is cut before its first snapshot comes last.
  const auto end_of = [](const LogOutline& part) { return std::pair(part.wall, part.last_write); };
  std::ranges::stable_sort(parts, std::greater(), end_of);
  LogOutline log = parts.front();
  const LogOutline* next = &parts.front();
  for (const LogOutline& part : std::span(parts).subspan(1)) {
    if (part.first_snapshot && end_of(part) < next->first_snapshot) {
      log.earlier_parts.push_back(part);
      next = &part;
    } else if (std::error_code ignored; !fs::equivalent(next->path, part.path, ignored)) {
      warn(part.path.string() + ": skipped, because it is a copy of " + next->path.string());
    }
  }
  std::ranges::reverse(log.earlier_parts);
  return log;
}

}  // namespace

std::vector<std::string> LogFilesIn(const fs::path& folder, const Unreadable& unreadable) {
  std::vector<std::string> files;
  std::error_code error;
  AddFiles(folder, files, unreadable, error);
  if (error) throw BadLog(folder.string() + ": " + error.message());
  std::ranges::sort(files);
  return files;
}

std::vector<LogOutline> WholeLogs(std::vector<LogOutline> found, const Warn& warn) {
  std::map<std::tuple<UnixTime, std::string, std::int64_t, std::string, int, std::string>,
           std::vector<LogOutline>>
      by_writer;
  std::set<std::string> starters;
  for (LogOutline& log : found) {
    const LogHeader& header = log.header;
    auto& parts = by_writer[{header.start, header.host, header.pid, header.identity.run,
                             header.identity.rank, header.starter}];
    starters.insert(header.starter);
    parts.push_back(std::move(log));
  }
  std::vector<LogOutline> logs = std::move(found);
  logs.clear();
  for (auto& [writer, parts] : by_writer) logs.push_back(Joined(std::move(parts), warn));
  std::erase_if(logs,
                [&](auto& log) { return log.superseded && !starters.contains(OwnId(log.header)); });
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
  if (std::ranges::all_of(found, &LogOutline::superseded)) {
    for (LogOutline& log : found) log.superseded = false;
  }
  return WholeLogs(std::move(found), warn);
}

Writer WriterOf(const LogOutline& log) {
  struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = kLockedByte, .l_len = 1};
  const int file =
      log.spool != nullptr ? -1 : open(log.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const bool locked = file >= 0 && fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  if (file >= 0) close(file);
  // Where /proc hides other users' processes, it hides the first one too.
  if (log.header.host != HostName() || access("/proc/1/stat", R_OK) != 0)
    return locked ? Writer::kAlive : Writer::kUnknown;
  std::string status;
  std::getline(std::ifstream(Format("/proc/{}/stat", log.header.pid)), status);
  const std::size_t name_end = status.rfind(") ");
  const char state = name_end == status.npos ? 'X' : status[name_end + 2];
  if (locked)
    return state == 'T' && lock.l_pid == log.header.pid ? Writer::kStopped : Writer::kAlive;
  return state == 'X' || state == 'Z' ? Writer::kGone : Writer::kUnknown;
}

}  // namespace steptare::internal
