#include "job/log/reading/runs.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <span>
#include <tuple>
#include <utility>

namespace steptare::internal {
namespace {

// A rank that starts this long after all others have fallen silent is not of their attempt.
constexpr Duration kLatestRank = std::chrono::minutes(2);
// Of a rank that is alive: five of the writer's intervals.
constexpr Duration kLongestSilence = std::chrono::seconds(15);

int RankOf(const LogOutline& log) { return log.header.identity.rank; }

// Hosts' clocks differ a little.
bool Outlasts(const LogOutline& earlier, const LogOutline& later) {
  const bool same_host = earlier.header.host == later.header.host;
  return earlier.last_write > later.header.start + std::chrono::seconds(same_host ? 0 : 2);
}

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

std::vector<Attempt> SortIntoAttempts(std::vector<LogOutline> logs) {
  std::ranges::stable_sort(logs, {}, [](const LogOutline& log) { return log.header.start; });
  // Only ranks of one launch can share an attempt.
  std::map<std::tuple<std::string, int, std::string, std::string>, std::vector<LogOutline>>
      launches;
  for (LogOutline& log : logs) {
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
    for (LogOutline& log : launch) {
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
  std::ranges::stable_sort(attempts, {}, [](const Attempt& a) { return a.lead().header.start; });
  for (Attempt& attempt : attempts) std::ranges::stable_sort(attempt.logs, {}, RankOf);
  return attempts;
}

bool Resumes(const Attempt& attempt) {
  return attempt.lead().first_step > 0 ||
         (!attempt.lead().made_steps &&
          std::ranges::any_of(attempt.logs, [](auto& log) { return log.first_step > 0; }));
}

bool RestartedByLauncher(const Attempt& earlier, const Attempt& later) {
  const auto restarts = [](const Attempt& attempt) {
    std::int64_t most = 0;
    for (const LogOutline& log : attempt.logs) most = std::max(most, log.header.restart_count);
    return most;
  };
  return earlier.lead().header.job_id == later.lead().header.job_id &&
         restarts(later) > restarts(earlier);
}

// The job that `attempt` goes on with, if any: one that had stopped, in its folder if there is one.
LoggedRun* Continued(std::span<LoggedRun> jobs, const Attempt& attempt, bool resumes) {
  const LogOutline& lead = attempt.lead();
  LoggedRun* best = nullptr;
  const auto fit = [&](const LoggedRun& job) {
    const LogOutline& last = job.attempts.back().lead();
    return std::pair(last.path.parent_path() == lead.path.parent_path(), last.header.start);
  };
  for (LoggedRun& job : jobs) {
    const Attempt& last = job.attempts.back();
    const bool goes_on =
        std::ranges::all_of(last.logs, [&](auto& log) { return Outlasts(log, lead); });
    if (resumes && !goes_on && (best == nullptr || fit(job) > fit(*best))) best = &job;
  }
  if (best == nullptr && !jobs.empty() && RestartedByLauncher(jobs.back().attempts.back(), attempt))
    best = &jobs.back();
  return best;
}

}  // namespace

UnixTime Attempt::Start() const {
  UnixTime start = UnixTime::max();
  for (const LogOutline& log : logs) start = std::min(start, log.header.start);
  return start;
}

UnixTime Attempt::LastWrite() const {
  return std::ranges::max_element(logs, {}, &LogOutline::last_write)->last_write;
}

Duration LoggedRun::Wall() const {
  Duration wall{};
  for (const Attempt& attempt : attempts) {
    wall += attempt.lead().wall;
    if (wall > kLongestTime) {
      throw BadLog(attempt.lead().path.string() + ": the run's attempts add up to over nine years");
    }
  }
  return wall;
}

std::vector<LoggedRun> SortIntoRuns(std::vector<LogOutline> logs) {
  std::map<std::string, std::vector<Attempt>> by_name;
  for (Attempt& attempt : SortIntoAttempts(std::move(logs))) {
    std::vector<Attempt>& named = by_name[attempt.lead().header.identity.run];
    named.push_back(std::move(attempt));
  }
  std::vector<LoggedRun> jobs;
  for (auto& [name, attempts] : by_name) {
    std::vector<bool> goes_on(attempts.size());
    bool resumes = false;
    for (std::size_t i = attempts.size(); i-- > 1;) {
      // One that died before its first step may not have loaded its checkpoint yet.
      resumes = Resumes(attempts[i]) || (resumes && !attempts[i].lead().made_steps);
      goes_on[i] = resumes;
    }
    const std::size_t first = jobs.size();
    for (std::size_t i = 0; i < attempts.size(); ++i) {
      LoggedRun* job = Continued(std::span(jobs).subspan(first), attempts[i], goes_on[i]);
      (job != nullptr ? *job : jobs.emplace_back()).attempts.push_back(std::move(attempts[i]));
    }
  }
  std::ranges::stable_sort(jobs, {},
                           [](const LoggedRun& job) { return job.attempts.back().Start(); });
  return jobs;
}

std::vector<std::string> Labels(const std::vector<LoggedRun>& jobs) {
  std::multimap<UnixTime, std::size_t> by_start;
  for (std::size_t i = 0; i < jobs.size(); ++i)
    by_start.emplace(jobs[i].attempts.front().Start(), i);
  std::map<std::string, int> numbers;
  std::set<std::string> taken;
  std::vector<std::string> labels(jobs.size());
  for (const auto& [start, i] : by_start) {
    do {
      const int number = ++numbers[jobs[i].name()];
      labels[i] = jobs[i].name() + (number > 1 ? "#" + std::to_string(number) : "");
    } while (!taken.insert(labels[i]).second);
  }
  return labels;
}

void MarkRunning(LoggedRun& job, UnixTime now) { MarkRunning(job.attempts.back(), now); }

void MarkRunning(Attempt& attempt, UnixTime now) {
  std::vector<LogOutline>& logs = attempt.logs;
  for (std::size_t i = 0; i < logs.size(); ++i) {
    LogOutline& log = logs[i];
    const bool replaced = i + 1 < logs.size() && RankOf(logs[i + 1]) == RankOf(log);
    const Writer writer = replaced || log.finished ? Writer::kGone : WriterOf(log);
    log.stopped = writer == Writer::kStopped;
    log.running = writer == Writer::kUnknown ? std::chrono::abs(now - log.last_write) <=
                                                   kLongestSilence + 2 * log.header.next_part
                                             : writer != Writer::kGone;
  }
}

}  // namespace steptare::internal
