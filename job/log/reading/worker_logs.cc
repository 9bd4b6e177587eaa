#include "job/log/reading/worker_logs.h"

#include <algorithm>
#include <utility>

namespace steptare::internal {

bool WorkerLogs::TakeNewLogs(UnixTime now) {
  const std::size_t before = open_.size();
  std::error_code error;
  for (const std::string& path : listing_.Now()) {
    if (known_.contains(path)) continue;
    try {
      for (const Extent& extent : ExtentsOf(path)) open_.push_back(ReadOutline(extent));
      known_.insert(path);
    } catch (const BadLog&) {
      // Ignored until its header is whole.
    }
  }
  if (open_.size() == before) return false;
  for (LogOutline& log : open_) {
    if (!log.finished && log.spool == nullptr && std::filesystem::exists(log.path, error))
      log = ReadOutline(ExtentsOf(log.path).front());
    log.header.starter.clear();  // So that each group is an attempt.
  }
  for (Attempt& attempt : SortIntoAttempts(WholeLogs(open_, IgnoreWarning))) {
    const std::string id = OwnId(attempt.lead().header);
    std::size_t files = 0;
    for (const LogOutline& log : attempt.logs) {
      files += 1 + log.earlier_parts.size();
      if (&log != &attempt.lead()) groups_.erase(OwnId(log.header));  // It came before its lead.
    }
    Group& group = groups_[id];
    if (std::exchange(group.files, files) == files) continue;
    MarkRunning(attempt, now);
    group.so_far.start = attempt.lead().header.start;
    const ReplayOptions options{.every = kLongestTime, .warn = IgnoreWarning};
    group.so_far.job = group.player.emplace(std::move(attempt), options).Play();
  }
  std::erase_if(open_,
                [](auto& log) { return log.finished && log.header.identity.world_size == 1; });
  return true;
}

std::shared_ptr<WorldView> WorkerLogs::With(const Process& starter) {
  const UnixTime now = std::chrono::system_clock::now();
  bool changed = TakeNewLogs(now);
  std::vector<const Process*> members;
  for (auto& [id, group] : groups_) {
    members.push_back(&group.so_far);
    if (!group.player) continue;
    if (std::optional<Snapshot> job = group.player->PlayOn(now))
      group.so_far.job = std::move(*job), changed = true;
    if (std::ranges::none_of(group.player->attempt().logs, &LogOutline::running))
      group.player.reset();
  }
  if (changed) sum_ = SumOf(members);
  return sum_ ? WithWorkers(starter, *sum_) : nullptr;
}

bool WorkerLogs::AnyRunning() const {
  return std::ranges::any_of(groups_, [](auto& entry) { return entry.second.player.has_value(); });
}

}  // namespace steptare::internal
