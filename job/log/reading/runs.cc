#include "job/log/reading/runs.h"

#include <algorithm>
#include <map>

#include "base/text/text.h"

namespace steptare::internal {
namespace {

using Candidates = std::vector<LoggedRun*>;

// Where the script only starts workers, it is one of theirs.
const LogOutline& TrainerOf(const Attempt& attempt) {
  return *std::ranges::max_element(attempt.logs, {}, [](const LogOutline& log) {
    return std::pair(log.global_step > log.first_step, log.first_step > 0);
  });
}

bool HasFinished(const Attempt& attempt) {
  return std::ranges::all_of(attempt.logs, [](const LogOutline& log) {
    return log.outcome == Outcome::kFinished || (log.group > 0 && log.outcome != Outcome::kFailed);
  });
}

// How many arguments `later` adds. Empty if the set-up differs otherwise.
std::optional<std::size_t> AddedArguments(const Attempt& earlier, const Attempt& later) {
  const Setup& after = SetupOf(later.lead());
  std::size_t added = 0;
  for (const auto& [key, value] : SetupOf(earlier.lead())) {
    // A resume may be given another machine, and imports more.
    constexpr std::array kMayDiffer = {"cpu",  "device",   "threads",
                                       "code", "steptare", "slow_modes"};
    if (!after.contains(key) || std::ranges::count(kMayDiffer, key) > 0) continue;
    if (key != "arguments" && after.at(key) != value) return std::nullopt;
    if (key != "arguments") continue;
    const std::vector<std::string_view> words = Words(after.at(key));
    auto next = words.begin();
    for (const std::string_view word : Words(value)) {
      next = std::find(next, words.end(), word);
      if (next == words.end()) return std::nullopt;
      ++next;
    }
    added = words.size() - Words(value).size();
  }
  return added;
}

// By name, but for those that tell where to begin or to stop.
std::map<std::string_view, std::string_view> OptionsOf(const Attempt& attempt) {
  constexpr std::array kProgress = {
      "resum", "ckpt", "checkpoint", "restor", "load", "init", "from", "start", "first", "step",
      "epoch", "iter", "time",       "until",  "stop", "last", "end",  "-at",   "_at"};
  const Setup& setup = SetupOf(attempt.lead());
  const auto words =
      setup.contains("arguments") ? Words(setup.at("arguments")) : std::vector<std::string_view>();
  std::map<std::string_view, std::string_view> options;
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::string_view name = words[i].substr(0, words[i].find('='));
    if (std::ranges::any_of(kProgress, [&](auto part) { return name.find(part) != name.npos; }))
      continue;
    if (name != words[i]) options[name] = words[i].substr(name.size() + 1);
    if (name == words[i] && name.starts_with('-') && i + 1 < words.size() &&
        !words[i + 1].starts_with("--"))
      options[name] = words[i + 1];
  }
  return options;
}

// As with --lr 0.1 and --lr 0.2: that is another experiment, whose own earlier logs may be gone.
bool GivesAnotherValue(const Attempt& earlier, const Attempt& later) {
  const auto before = OptionsOf(earlier);
  return std::ranges::any_of(OptionsOf(later), [&](const auto& option) {
    return before.contains(option.first) && before.at(option.first) != option.second;
  });
}

std::int64_t RestartCount(const Attempt& attempt) {
  std::int64_t most = 0;
  for (const LogOutline& log : attempt.logs) most = std::max(most, log.header.restart_count);
  return most;
}

bool RestartedByScheduler(const Attempt& earlier, const Attempt& later) {
  const LogHeader& before = earlier.lead().header;
  const LogHeader& after = later.lead().header;
  if (!after.scheduler_job.empty() && before.scheduler_job == after.scheduler_job &&
      after.scheduler_restarts > before.scheduler_restarts)
    return true;
  // A torchrun that was given no id is known as the parent of its ranks.
  const bool same_parent = std::ranges::any_of(earlier.logs, [&](const LogOutline& log) {
    return log.header.host == after.host && log.header.parent_pid == after.parent_pid;
  });
  return before.job_id == after.job_id && (!after.job_id.empty() || same_parent) &&
         RestartCount(later) > RestartCount(earlier);
}

bool CanBeSource(const LoggedRun& run, const Attempt& attempt) {
  const std::int64_t step = TrainerOf(attempt).first_step;
  const Attempt& last = run.attempts.back();
  const auto reached = [&](const Attempt& of) { return TrainerOf(of).furthest_step >= step; };
  if (step <= 0 || step < TrainerOf(run.attempts.front()).first_step ||
      (HasFinished(last) ? TrainerOf(last).global_step != step
                         : std::ranges::none_of(run.attempts, reached)))
    return false;
  const bool has_ended = std::ranges::none_of(last.logs, [&](LogOutline log) {
    if (Outlasts(log, attempt.lead())) return log.group == 0;
    return MarkRunning(log, std::chrono::system_clock::now()), log.running;
  });
  // Two that begin at one step may be forks of one checkpoint.
  return has_ended && !GivesAnotherValue(last, attempt) &&
         (TrainerOf(last).first_step != step || AddedArguments(last, attempt));
}

// Of several, the one with the same set-up; then one that has made steps; then one that is
// unfinished; then one in its folder.
LoggedRun* OnlyOne(const Candidates& runs, const Attempt& attempt) {
  if (runs.size() <= 1) return runs.empty() ? nullptr : runs.front();
  std::multimap<std::tuple<std::size_t, bool, bool, bool>, LoggedRun*> fitting;
  for (LoggedRun* run : runs) {
    std::size_t added = SIZE_MAX;
    for (const Attempt& earlier : run->attempts)
      added = std::min(added, AddedArguments(earlier, attempt).value_or(SIZE_MAX));
    const Attempt& last = run->attempts.back();
    const bool elsewhere = last.lead().path.parent_path() != attempt.lead().path.parent_path();
    if (added != SIZE_MAX)
      fitting.emplace(
          std::tuple(added, !TrainerOf(run->attempts.front()).made_steps,
                     TrainerOf(attempt).first_step == 0 && HasFinished(last), elsewhere),
          run);
  }
  return !fitting.empty() && fitting.count(fitting.begin()->first) == 1 ? fitting.begin()->second
                                                                        : nullptr;
}

LoggedRun* Continued(const Candidates& of_its_name, const Attempt& attempt) {
  const LogHeader& header = attempt.lead().header;
  const bool restarted = RestartCount(attempt) > 0;
  if (!restarted && TrainerOf(attempt).first_step <= 0) return nullptr;
  Candidates runs;
  std::ranges::copy_if(of_its_name, std::back_inserter(runs), [&](const LoggedRun* run) {
    const Attempt& last = run->attempts.back();
    // A job may be a sweep, which goes on after those of its runs that had finished.
    return RestartedByScheduler(last, attempt) &&
           (!HasFinished(last) || AddedArguments(last, attempt));
  });
  if (!runs.empty()) return OnlyOne(runs, attempt);
  std::ranges::copy_if(of_its_name, std::back_inserter(runs), [&](const LoggedRun* run) {
    const LogHeader& last = run->attempts.back().lead().header;
    const bool same_job =
        last.job_id == header.job_id ||
        (!header.scheduler_job.empty() && last.scheduler_job == header.scheduler_job);
    return (!restarted || same_job) && CanBeSource(*run, attempt);
  });
  return OnlyOne(runs, attempt);
}

}  // namespace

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

bool WasListedAs(const LoggedRun& run, const std::string& id) {
  return std::ranges::any_of(run.Logs(), [&](const LogOutline& log) {
    return id.starts_with(log.header.identity.run) && id == OwnId(log.header);
  });
}

std::vector<LoggedRun> SortIntoRuns(std::vector<LogOutline> logs) {
  std::map<std::string, LoggedRun> by_id;
  std::map<std::string, Candidates> by_name;
  for (Attempt& attempt : SortIntoAttempts(std::move(logs))) {
    Candidates& named = by_name[attempt.lead().header.identity.run];
    LoggedRun* run = attempt.StatedId().empty() ? Continued(named, attempt) : nullptr;
    if (run == nullptr)
      run = &by_id.try_emplace(attempt.Id(), LoggedRun{attempt.Id()}).first->second;
    if (run->attempts.empty()) named.push_back(run);
    run->attempts.push_back(std::move(attempt));
  }
  std::vector<LoggedRun> runs;
  runs.reserve(by_id.size());
  for (auto& [id, run] : by_id) runs.push_back(std::move(run));
  std::ranges::stable_sort(runs, {}, [](auto& run) { return run.attempts.back().Start(); });
  return runs;
}

}  // namespace steptare::internal
