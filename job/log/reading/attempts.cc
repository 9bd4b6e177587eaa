#include "job/log/reading/attempts.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <tuple>
#include <utility>

namespace steptare::internal {
namespace {

// A rank that starts this long after all others have fallen silent is not of their attempt.
constexpr Duration kLatestRank = std::chrono::minutes(2);
// Of a rank that is alive: five of the writer's intervals.
constexpr Duration kLongestSilence = std::chrono::seconds(15);

int RankOf(const LogOutline& log) { return log.header.identity.rank; }

// The ranks of an attempt that has not been closed yet, in order of their starts.
class Gathering {
 public:
  // Returns the attempt before, if `log` begins a new one.
  std::optional<Attempt> Add(LogOutline log) {
    std::optional<Attempt> closed;
    if (!logs_.empty() && !Admits(log)) {
      closed = Attempt{std::move(logs_)};
      std::vector<LogOutline> early = TakeEarlyRanksOfNext(closed->logs, log);
      *this = {};
      for (LogOutline& other : early) Keep(std::move(other));
    }
    Keep(std::move(log));
    return closed;
  }

  Attempt Close() { return {std::move(logs_)}; }

  // Whether it has that rank already, at work when `log` began.
  bool Overlaps(const LogOutline& log) const {
    return ranks_.contains(RankOf(log)) && std::ranges::any_of(logs_, [&](const LogOutline& own) {
             return RankOf(own) == RankOf(log) && Outlasts(own, log);
           });
  }

  // The lower, the likelier it is that `log` belongs here.
  auto Distance(const LogOutline& log) const {
    const LogOutline& own = logs_.front();
    return std::tuple(
        !Admits(log),
        own.header.host == log.header.host && own.header.parent_pid != log.header.parent_pid,
        own.finished && log.finished && own.global_step != log.global_step);
  }

 private:
  bool Admits(const LogOutline& log) const {
    if (ranks_.contains(RankOf(log)) || log.header.start > last_write_ + kLatestRank) return false;
    const std::string& id = logs_.front().run_id;
    if (!id.empty() && !log.run_id.empty() && id != log.run_id) return false;
    // Each of torchrun's hosts counts its restarts for itself.
    const auto count = restarts_.find(log.header.host);
    if (count != restarts_.end() && count->second != log.header.restart_count) return false;
    return log.header.start <= last_write_ || !log.made_steps || !first_step_ ||
           *first_step_ == log.first_step;
  }

  // Where an attempt lacked a rank, that rank of the next one may have filled its place. It began
  // after the others had fallen silent, and is still running when `next` begins.
  static std::vector<LogOutline> TakeEarlyRanksOfNext(std::vector<LogOutline>& logs,
                                                      const LogOutline& next) {
    auto first = logs.end();
    while (first - 1 != logs.begin() && first[-1].last_write >= next.header.start &&
           RankOf(first[-1]) != RankOf(next)) {
      --first;
    }
    UnixTime silent{};
    for (auto log = logs.begin(); log != first; ++log) {
      // A rank that was killed lived for a few seconds past its last snapshot.
      silent = std::max(silent, log->last_write + std::chrono::seconds(log->finished ? 0 : 5));
    }
    first = std::find_if(first, logs.end(), [&](auto& log) { return log.header.start > silent; });
    std::vector<LogOutline> early(first, logs.end());
    logs.erase(first, logs.end());
    return early;
  }

  void Keep(LogOutline log) {
    ranks_.insert(RankOf(log));
    restarts_[log.header.host] = log.header.restart_count;
    last_write_ = std::max(last_write_, log.last_write);
    if (log.made_steps && !first_step_) first_step_ = log.first_step;
    logs_.push_back(std::move(log));
  }

  std::vector<LogOutline> logs_;
  std::set<int> ranks_;
  std::map<std::string, std::int64_t> restarts_;  // By host.
  UnixTime last_write_{};
  std::optional<std::int64_t> first_step_;
};

// Whether `later` is just some ranks that died and came back, while the others ran on.
bool RestartsRanksOf(const Attempt& earlier, const Attempt& later) {
  std::map<int, UnixTime> starts;
  for (const LogOutline& log : later.logs) starts[RankOf(log)] = log.header.start;
  const UnixTime restart = later.Start();
  std::size_t replaced = 0;
  bool others_ran_on = false;
  for (const LogOutline& log : earlier.logs) {
    const auto start = starts.find(RankOf(log));
    if (start == starts.end()) {
      others_ran_on = others_ran_on || log.last_write > restart;
    } else if (log.finished || log.last_write > start->second) {
      return false;
    } else {
      ++replaced;
    }
  }
  return others_ran_on && replaced >= starts.size();
}

std::vector<Attempt> Gather(std::vector<LogOutline> logs) {
  std::ranges::stable_sort(logs, {}, [](const LogOutline& log) { return log.header.start; });
  // Only ranks of one launch can share an attempt.
  std::map<std::tuple<std::string, int, std::string, std::string>, std::vector<LogOutline>>
      launches;
  for (LogOutline& log : std::exchange(logs, {})) {
    const LogHeader& header = log.header;
    auto& launch = launches[{header.identity.run, header.identity.world_size, header.job_id,
                             header.master_port}];
    launch.push_back(std::move(log));
  }
  std::vector<Attempt> attempts;
  for (auto& [key, launch] : launches) {
    const std::size_t before = attempts.size();
    const auto keep = [&](Attempt attempt) {
      if (attempts.size() > before && RestartsRanksOf(attempts.back(), attempt)) {
        std::ranges::move(attempt.logs, std::back_inserter(attempts.back().logs));
      } else {
        attempts.push_back(std::move(attempt));
      }
    };
    // One for each of the jobs that ran side by side.
    std::deque<Gathering> lanes;
    for (LogOutline& log : std::exchange(launch, {})) {
      Gathering* best = nullptr;
      for (Gathering& lane : lanes) {
        if (!lane.Overlaps(log) && (best == nullptr || lane.Distance(log) < best->Distance(log)))
          best = &lane;
      }
      if (best == nullptr) best = &lanes.emplace_back();
      if (std::optional<Attempt> closed = best->Add(std::move(log))) keep(std::move(*closed));
    }
    for (Gathering& lane : lanes) keep(lane.Close());
  }
  for (Attempt& attempt : attempts) std::ranges::stable_sort(attempt.logs, {}, RankOf);
  return attempts;
}

}  // namespace

// Hosts' clocks differ a little.
bool Outlasts(const LogOutline& earlier, const LogOutline& later) {
  const bool same_host = earlier.header.host == later.header.host;
  return earlier.last_write > later.header.start + std::chrono::seconds(same_host ? 0 : 2);
}

UnixTime Attempt::Start() const {
  UnixTime start = UnixTime::max();
  for (const LogOutline& log : logs) start = std::min(start, log.header.start);
  return start;
}

UnixTime Attempt::LastWrite() const {
  return std::ranges::max_element(logs, {}, &LogOutline::last_write)->last_write;
}

std::string Attempt::StatedId() const {
  // Other ranks only repeat what they saw of rank 0.
  if (RankOf(lead()) == 0) return lead().run_id;
  const auto stating = std::ranges::find_if(logs, [](auto& log) { return !log.run_id.empty(); });
  return stating != logs.end() ? stating->run_id : "";
}

std::string Attempt::Id() const {
  if (std::string stated = StatedId(); !stated.empty()) return stated;
  return lead().header.starter.empty() ? OwnId(lead().header) : lead().header.starter;
}

bool Attempt::IsSummed() const {
  const auto first = std::ranges::find(logs, true, &LogOutline::made_steps);
  return logs.back().group > 0 && std::any_of(first, logs.end(), [&](const LogOutline& log) {
           return log.made_steps &&
                  (log.group != first->group || log.header.identity.world_size == 1);
         });
}

bool Attempt::IsARank(const LogOutline& log) const {
  return logs.back().group == 0 || (log.made_steps && !IsSummed());
}

std::vector<Attempt> SortIntoAttempts(std::vector<LogOutline> logs) {
  std::map<std::string, std::vector<LogOutline>> by_starter;
  for (LogOutline& log : std::exchange(logs, {}))
    by_starter[log.header.starter].push_back(std::move(log));
  std::vector<Attempt> attempts = Gather(std::move(by_starter[""]));
  by_starter.erase("");
  const auto add_workers = [&](Attempt& attempt, const std::string& starter) {
    auto workers = by_starter.extract(starter);
    if (workers.empty()) return;
    for (Attempt& group : Gather(std::move(workers.mapped()))) {
      const int number = attempt.logs.empty() ? 0 : attempt.logs.back().group + 1;
      for (LogOutline& log : group.logs) attempt.logs.emplace_back(std::move(log)).group = number;
    }
  };
  for (Attempt& attempt : attempts) {
    for (std::size_t i = 0, ranks = attempt.logs.size(); i < ranks && !by_starter.empty(); ++i)
      add_workers(attempt, OwnId(attempt.logs[i].header));
  }
  while (!by_starter.empty())
    add_workers(attempts.emplace_back(), std::string(by_starter.begin()->first));
  std::ranges::stable_sort(attempts, {}, [](const Attempt& a) { return a.lead().header.start; });
  return attempts;
}

void MarkRunning(LogOutline& log, UnixTime now) {
  const Writer writer = log.finished ? Writer::kGone : WriterOf(log);
  const bool is_quiet =
      std::chrono::abs(now - log.heard) > kLongestSilence + 2 * log.header.next_part;
  log.stopped = writer == Writer::kStopped;
  log.running = writer == Writer::kUnknown ? !is_quiet : writer != Writer::kGone;
  log.silent = log.running && is_quiet;
}

void MarkRunning(Attempt& attempt, UnixTime now) {
  std::vector<LogOutline>& logs = attempt.logs;
  for (std::size_t i = 0; i < logs.size(); ++i) {
    const bool replaced = i + 1 < logs.size() && logs[i + 1].group == logs[i].group &&
                          RankOf(logs[i + 1]) == RankOf(logs[i]);
    if (!replaced) MarkRunning(logs[i], now);
  }
}

}  // namespace steptare::internal
