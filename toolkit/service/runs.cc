#include "toolkit/service/runs.h"

#include <ranges>

namespace steptare::internal {

void Runs::Update() {
  bool stale = false;
  for (const auto& [id, run] : runs_) stale = !run->ReadOn(listener_) || stale;
  const std::int64_t update = updates_++;
  if (update % 2 != 0 && !stale) return;
  std::set<std::string> live;
  for (const auto& [id, run] : runs_) {
    for (std::string& path : run->LivePaths()) live.insert(std::move(path));
  }
  const bool all = stale || update % 30 == 0;
  if (!folders_.Look(all, [&](const std::string& path) { return live.contains(path); }) && !stale)
    return;
  // Sorting goes by when each log was last written.
  if (!all) folders_.Look(/*all=*/false, [](const std::string&) { return false; });
  SortAgain();
}

void Runs::SortAgain() {
  std::vector<LoggedRun> jobs = SortIntoRuns(folders_.Logs());
  std::set<std::string> present;
  const auto keep = [&](const std::string& id, std::shared_ptr<FollowedRun> run) {
    const std::scoped_lock lock(mutex_);
    runs_[id] = std::move(run);
  };
  for (std::size_t i = jobs.size(); i-- > 0;) {  // The latest are wanted first.
    const std::string& id = *present.insert(jobs[i].id).first;
    if (runs_.contains(id) && runs_.at(id)->GoesOnWith(jobs[i])) continue;
    MarkRunning(jobs[i].attempts.back(), std::chrono::system_clock::now());
    keep(id, std::make_shared<FollowedRun>(std::move(jobs[i]), listener_));
  }
  for (const auto& [path, fault] : folders_.Faults()) {
    const std::string id = ValidUtf8(path);
    if (present.insert(id).second) keep(id, std::make_shared<FollowedRun>(id, fault));
  }
  const std::scoped_lock lock(mutex_);
  std::erase_if(runs_, [&](const auto& run) { return !present.contains(run.first); });
}

std::vector<std::shared_ptr<const FollowedRun>> Runs::All() const {
  const std::scoped_lock lock(mutex_);
  const auto all = std::views::values(runs_);
  return {all.begin(), all.end()};
}

std::shared_ptr<const FollowedRun> Runs::Find(const std::string& id) const {
  if (const std::scoped_lock lock(mutex_); runs_.contains(id)) return runs_.at(id);
  std::vector<std::shared_ptr<const FollowedRun>> meant = All();
  std::erase_if(meant,
                [&](auto& run) { return run->overview()->name != id && !run->WasListedAs(id); });
  return meant.size() == 1 ? meant.front() : nullptr;
}

std::vector<std::shared_ptr<const Overview>> Runs::Overviews() const {
  std::vector<std::shared_ptr<const Overview>> overviews;
  for (const auto& run : All()) overviews.push_back(run->overview());
  return overviews;
}

}  // namespace steptare::internal
