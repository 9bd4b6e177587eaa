#include "job/log/run_id_finder.h"

#include <algorithm>
#include <bit>

#include "job/log/reading/runs.h"

namespace steptare::internal {
namespace {

constexpr unsigned kLastCall = 8;
// Earlier logs may have been put away in subfolders, but those may also hold a dataset.
constexpr int kMaxEntriesBelow = 5000;

// Those of rank 0 of this name. Another rank needs only the one that began with it.
std::vector<LogOutline> LeadsBeside(const std::filesystem::path& folder, const LogHeader& header) {
  const std::string lead = FileLead(header.identity.run);
  const UnixTime since =
      header.identity.rank == 0 ? UnixTime() : header.start - std::chrono::minutes(10);
  const std::string least = lead + FormatTime(since, "%Y%m%dT%H%M%S");
  std::vector<LogOutline> logs;
  std::error_code error;
  int below = header.identity.rank == 0 ? 0 : kMaxEntriesBelow;
  for (std::filesystem::recursive_directory_iterator
           entry(folder, std::filesystem::directory_options::skip_permission_denied, error),
       end;
       !error && entry != end; entry.increment(error)) {
    below += entry.depth() > 0 ? 1 : 0;
    while (below >= kMaxEntriesBelow && !error && entry != end && entry.depth() > 0)
      entry.pop(error);
    if (error || entry == end) break;
    if (below >= kMaxEntriesBelow || entry->path().filename().native().starts_with('.'))
      entry.disable_recursion_pending();
    const std::string name = entry->path().filename();
    if (std::error_code ignored; !name.starts_with(lead) || name < least ||
                                 name.find("Z.rank0") == name.npos ||
                                 !entry->is_regular_file(ignored))
      continue;
    try {
      for (const Extent& extent : ExtentsOf(entry->path())) logs.push_back(ReadOutline(extent));
    } catch (const BadLog&) {
      // Ignored: readers skip it too, and say so.
    }
  }
  std::erase_if(logs, [&](const LogOutline& log) {
    return log.header.identity.run != header.identity.run || OwnId(log.header) == OwnId(header);
  });
  return WholeLogs(std::move(logs), IgnoreWarning);
}

}  // namespace

const std::string& RunIdFinder::Find(const std::filesystem::path& folder, const LogHeader& header,
                                     const Snapshot& now) {
  if (done_ || !header.starter.empty()) return id_;
  LogOutline own{{.path = folder / "own"}, {}, header};
  own.Note(now, std::chrono::system_clock::now());
  own.setup = std::make_shared<Setup>(now.setup);
  // Until its first step it may yet load a checkpoint.
  if (!own.made_steps && !own.finished && header.restart_count == 0) return id_;
  const bool is_lead = header.identity.rank == 0;
  const bool is_last = ++calls_ == kLastCall || own.finished;
  done_ = is_lead && !MayContinue(own);
  if (done_ || (!is_lead && !std::has_single_bit(calls_))) return id_;
  std::vector<LogOutline> logs = LeadsBeside(folder, header);
  bool has_earlier = false;
  for (LogOutline& log : logs) {
    if (!is_lead || log.header.start > header.start) continue;
    has_earlier = true;
    MarkRunning(log, own.last_write);
    // On another host, only time shows whether one that has just fallen silent is gone.
    if (log.running && log.last_write < header.start + std::chrono::seconds(2) && !is_last)
      return id_;
  }
  logs.push_back(own);
  for (const LoggedRun& run : SortIntoRuns(std::move(logs))) {
    for (const Attempt& attempt : run.attempts) {
      if (std::ranges::count(attempt.logs, own.path, &LogOutline::path) == 0) continue;
      const LogOutline& lead = attempt.lead();
      if (is_lead && has_earlier) id_ = run.id;
      if (is_lead || lead.header.identity.rank != 0) continue;
      id_ = attempt.Id();
      done_ = !lead.run_id.empty() || (lead.made_steps && !MayContinue(lead));
    }
  }
  done_ = done_ || is_lead || is_last;
  return id_;
}

}  // namespace steptare::internal
