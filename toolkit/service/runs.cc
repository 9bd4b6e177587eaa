#include "toolkit/service/runs.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace steptare::internal {
namespace {

// The runs that some logs might belong to, continue or be told apart from.
class Concern {
 public:
  void Add(const LogOutline& log) {
    ids_.insert({log.run_id, log.header.starter, OwnId(log.header)});
    // A worker's run may have any name.
    Times& times = by_name_[log.header.starter.empty() ? log.header.identity.run : ""];
    times.from = std::min(times.from, IsUnnamedResume(log) ? UnixTime() : log.header.start - kNear);
    times.to = std::max(times.to, log.last_write + kNear);
  }

  // It does not say which run it continues, so any earlier one of its name may matter.
  static bool IsUnnamedResume(const LogOutline& log) {
    return MayContinue(log) && log.run_id.empty() && log.header.identity.rank == 0;
  }

  bool Has(const Overview& run) const {
    const auto overlaps = [&](const std::string& name) {
      const auto times = by_name_.find(name);
      return times != by_name_.end() && run.start <= times->second.to &&
             run.updated >= times->second.from;
    };
    return ids_.contains(run.id) || overlaps(run.name) || overlaps("");
  }

 private:
  static constexpr std::chrono::minutes kNear{3};
  struct Times {
    UnixTime from = UnixTime::max();
    UnixTime to;
  };

  std::set<std::string> ids_;
  std::map<std::string, Times> by_name_;
};

bool StaysOut(const LogOutline& log, bool alone) {
  return !alone || Concern::IsUnnamedResume(log) ||
         std::chrono::system_clock::now() - log.last_write < kRecentlyEnded;
}

}  // namespace

void Runs::Update(bool afresh) {
  bool stale = afresh;
  for (const auto& [id, run] : recent_) stale = !run->ReadOn(listener_) || stale;
  const std::int64_t update = updates_++;
  if (update < next_look_ && !stale) return;
  std::set<std::string> live;
  for (const auto& [id, run] : recent_) run->AddLivePaths(live);
  const bool all = stale || update >= next_full_look_;
  // Large folders are listed less often.
  next_look_ = update + std::clamp<std::int64_t>(std::ssize(away_) / 10'000, 2, 10);
  if (all) next_full_look_ = update + 15 * (next_look_ - update);
  if (!folders_.Look(all, [&](const std::string& path) { return live.contains(path); }) && !stale)
    return;
  // Sorting goes by when each log was last written.
  if (!all) folders_.Look(/*all=*/false, [](const std::string&) { return false; });
  TakeOutThoseConcerned();
  SortAgain();
}

void Runs::TakeOutThoseConcerned() {
  if (away_.empty()) return;
  Concern concern;
  folders_.ForEachLog([&](const LogOutline& log, bool is_new, bool alone) {
    if (is_new || StaysOut(log, alone)) concern.Add(log);
  });
  std::vector<std::string> ids = folders_.DisturbedRuns();
  for (const auto& [id, run] : away_) {
    if (concern.Has(*run->overview())) ids.push_back(id);
  }
  for (const std::string& id : ids) {
    if (!away_.contains(id)) continue;
    for (const std::string& path : away_.at(id)->Paths()) folders_.TakeOut(path);
    const std::scoped_lock lock(mutex_);
    recent_.insert(away_.extract(id));
  }
}

void Runs::SortAgain() {
  std::vector<LoggedRun> jobs = SortIntoRuns(folders_.Logs());
  if (wanted_) std::erase_if(jobs, std::not_fn(wanted_));
  // A copy of a log is in no run, and would be taken for one if the log itself were put away.
  Concern concern;
  {
    std::set<std::string> used;
    for (const LoggedRun& job : jobs)
      std::ranges::move(PathsOf(job), std::inserter(used, used.end()));
    folders_.ForEachLog([&](const LogOutline& log, bool /*is_new*/, bool alone) {
      if (StaysOut(log, alone) || !(log.superseded || used.contains(log.path))) concern.Add(log);
    });
  }
  std::set<std::string> present;
  const auto keep = [&](const std::string& id, std::shared_ptr<FollowedRun> run) {
    const std::scoped_lock lock(mutex_);
    recent_[id] = std::move(run);
  };
  for (; !jobs.empty(); jobs.pop_back()) {  // The latest are wanted first.
    const std::string id = jobs.back().id;
    if (!recent_.contains(id) || !recent_.at(id)->GoesOnWith(jobs.back())) {
      MarkRunning(jobs.back().attempts.back(), std::chrono::system_clock::now());
      keep(id, std::make_shared<FollowedRun>(std::move(jobs.back()), listener_));
    }
    FollowedRun& run = *recent_.at(id);
    if (concern.Has(*run.overview()) || !run.PutAway()) {
      present.insert(id);
      continue;
    }
    for (const std::string& path : run.Paths()) folders_.PutAway(path, id);
    const std::scoped_lock lock(mutex_);
    away_.insert(recent_.extract(id));
  }
  for (const auto& [path, fault] : folders_.Faults()) {
    const std::string id = ValidUtf8(path);
    if (present.insert(id).second) keep(id, std::make_shared<FollowedRun>(id, fault));
  }
  const std::scoped_lock lock(mutex_);
  std::erase_if(recent_, [&](const auto& run) { return !present.contains(run.first); });
}

std::vector<std::shared_ptr<const FollowedRun>> Runs::Recent() const {
  const std::scoped_lock lock(mutex_);
  const auto runs = std::views::values(recent_);
  return {runs.begin(), runs.end()};
}

std::vector<std::shared_ptr<const FollowedRun>> Runs::All() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<const FollowedRun>> all;
  all.reserve(recent_.size() + away_.size());
  for (const ById* runs : {&recent_, &away_}) {
    for (const auto& [id, run] : *runs) all.push_back(run);
  }
  return all;
}

std::shared_ptr<const FollowedRun> Runs::Find(const std::string& id) const {
  for (const std::scoped_lock lock(mutex_); const ById* runs : {&recent_, &away_}) {
    if (runs->contains(id)) return runs->at(id);
  }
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
