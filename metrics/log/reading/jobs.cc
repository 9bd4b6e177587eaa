#include "metrics/log/reading/jobs.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

namespace steptare::internal {
namespace {

namespace fs = std::filesystem;

// A rank that starts this long after all others have fallen silent is not of their attempt.
constexpr Duration kLatestRank = std::chrono::minutes(2);
// Of a rank that is alive: five of the writer's intervals.
constexpr Duration kLongestSilence = std::chrono::seconds(15);

int RankOf(const LogOutline& log) { return log.header.identity.rank; }

void AddFolder(const fs::path& folder, const Warn& warn, std::vector<LogOutline>& logs) {
  std::error_code error;
  std::set<fs::path> files;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path& path = entry->path();
    // macOS leaves a hidden ._ twin beside each file that it copies.
    if (path.extension() == ".jsonl" && !path.filename().string().starts_with('.')) {
      files.insert(path);
    }
  }
  if (error) throw BadLog(folder.string() + ": " + error.message());
  const std::size_t before = logs.size();
  for (const fs::path& path : files) {
    if (fs::is_directory(path, error)) continue;
    if (fs::file_size(path, error) == 0) {
      warn(path.string() + ": skipped, because it is empty");
      continue;
    }
    try {
      logs.push_back(ReadOutline(path));
    } catch (const ForeignFile& foreign) {
      // With a name like ours it is a log that lost its header, and the totals would be wrong.
      if (path.filename().string().find("Z.rank") != std::string::npos) throw;
      warn(std::string(foreign.what()) + "; skipped");
    }
  }
  if (logs.size() == before) {
    throw BadLog(folder.string() +
                 ": no run log (*.jsonl) in this folder: give the one that was the run's log_dir "
                 "or STEPTARE_LOG_DIR");
  }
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
    Gathering gathering;
    for (LogOutline& log : launch) {
      if (std::optional<Attempt> closed = gathering.Add(std::move(log))) keep(std::move(*closed));
    }
    keep(gathering.Close());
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

}  // namespace

UnixTime Attempt::Start() const {
  UnixTime start = UnixTime::max();
  for (const LogOutline& log : logs) start = std::min(start, log.header.start);
  return start;
}

UnixTime Attempt::LastWrite() const {
  return std::ranges::max_element(logs, {}, &LogOutline::last_write)->last_write;
}

Duration Job::Wall() const {
  Duration wall{};
  for (const Attempt& attempt : attempts) {
    wall += attempt.lead().wall;
    if (wall > kLongestTime) {
      throw BadLog(attempt.lead().path.string() + ": the run's attempts add up to over nine years");
    }
  }
  return wall;
}

std::vector<LogOutline> FindLogs(const std::vector<fs::path>& paths, const Warn& warn) {
  std::vector<LogOutline> found;
  for (const fs::path& path : paths) {
    if (std::error_code ignored; fs::is_directory(path, ignored)) {
      AddFolder(path, warn, found);
    } else {
      found.push_back(ReadOutline(path));
    }
  }
  // A log that is named twice, or was copied, counts once: the copy that reaches furthest.
  std::ranges::stable_sort(found, std::greater(), &LogOutline::last_write);
  std::map<std::tuple<UnixTime, std::string, std::int64_t, std::string, int>, fs::path> seen;
  std::vector<LogOutline> logs;
  for (LogOutline& log : found) {
    const LogHeader& header = log.header;
    const auto [first, is_new] = seen.try_emplace(
        {header.start, header.host, header.pid, header.identity.run, RankOf(log)}, log.path);
    if (is_new) {
      logs.push_back(std::move(log));
    } else if (std::error_code ignored; !fs::equivalent(first->second, log.path, ignored)) {
      warn(log.path.string() + ": skipped, because it is a copy of " + first->second.string());
    }
  }
  return logs;
}

std::vector<Job> SortIntoJobs(std::vector<LogOutline> logs) {
  std::map<std::string, std::vector<Attempt>> by_name;
  for (Attempt& attempt : SortIntoAttempts(std::move(logs))) {
    std::vector<Attempt>& named = by_name[attempt.lead().header.identity.run];
    named.push_back(std::move(attempt));
  }
  std::vector<Job> jobs;
  for (auto& [name, attempts] : by_name) {
    std::vector<bool> goes_on(attempts.size());
    bool resumes = false;
    for (std::size_t i = attempts.size(); i-- > 1;) {
      // One that died before its first step may not have loaded its checkpoint yet.
      resumes = Resumes(attempts[i]) || (resumes && !attempts[i].lead().made_steps);
      goes_on[i] = resumes || RestartedByLauncher(attempts[i - 1], attempts[i]);
    }
    for (std::size_t i = 0; i < attempts.size(); ++i) {
      if (!goes_on[i]) jobs.emplace_back();
      jobs.back().attempts.push_back(std::move(attempts[i]));
    }
  }
  std::ranges::stable_sort(jobs, {}, [](const Job& job) { return job.attempts.back().Start(); });
  return jobs;
}

void MarkRunning(Job& job, UnixTime now) {
  std::vector<LogOutline>& logs = job.attempts.back().logs;
  if (std::ranges::any_of(logs, &LogOutline::finished)) return;
  for (std::size_t i = 0; i < logs.size(); ++i) {
    const bool replaced = i + 1 < logs.size() && RankOf(logs[i + 1]) == RankOf(logs[i]);
    logs[i].running = !replaced && std::chrono::abs(now - logs[i].last_write) <= kLongestSilence;
  }
}

}  // namespace steptare::internal
