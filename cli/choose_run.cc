#include "cli/choose_run.h"

#include <algorithm>
#include <map>

#include "base/text/format.h"
#include "base/text/wording.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxListed = 10;

// By name and, where several share it, their number in the order of their starts.
std::vector<std::string> Numbered(const std::vector<LoggedRun>& runs) {
  std::map<std::string, std::multimap<UnixTime, std::size_t>> by_name;
  for (std::size_t i = 0; i < runs.size(); ++i)
    by_name[runs[i].name()].emplace(runs[i].attempts.front().Start(), i);
  std::vector<std::string> labels(runs.size());
  for (const auto& [name, named] : by_name) {
    for (int number = 0; const auto& [start, i] : named)
      labels[i] = named.size() == 1 ? name : Format("{}#{}", name, ++number);
  }
  return labels;
}

std::string LatestOf(const std::vector<std::string>& labels) {
  std::string list;
  for (std::size_t i = 0; i < std::min(labels.size(), kMaxListed); ++i) {
    list += (i == 0 ? "'" : ", '") + labels[labels.size() - 1 - i] + "'";
  }
  return labels.size() > kMaxListed ? list + " and older ones" : list;
}

LoggedRun OfRank(const LoggedRun& job, int rank) {
  LoggedRun own{job.id};
  for (const Attempt& attempt : job.attempts) {
    for (const LogOutline& log : attempt.logs) {
      if (log.header.identity.rank != rank || (attempt.logs.back().group > 0 && !log.made_steps))
        continue;
      own.attempts.push_back({{log}, /*alone=*/true});
      own.attempts.back().logs[0].group = 0;
    }
  }
  if (own.attempts.empty()) {
    throw std::runtime_error(Format("run '{}' has no log of rank {}", job.name(), rank));
  }
  return own;
}

}  // namespace

std::vector<LoggedRun> ChooseRuns(const Choice& choice, bool all, const Warn& warn) {
  const std::vector<LoggedRun> jobs = SortIntoRuns(FindLogs(choice.paths, warn));
  const std::vector<std::string> labels = Numbered(jobs);
  std::vector<LoggedRun> meant;
  std::string label;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (!choice.run.empty() && choice.run != jobs[i].name() && choice.run != labels[i] &&
        choice.run != jobs[i].id && !WasListedAs(jobs[i], choice.run))
      continue;
    meant.push_back(jobs[i]);
    label = labels[i];
  }
  if (meant.empty()) {
    throw std::runtime_error(
        Format("no run is named '{}': the logs are of {}", choice.run, LatestOf(labels)));
  }
  if (meant.size() > 1 && !all) {
    const LoggedRun& before = meant.end()[-2];
    const bool is_after_unfinished = before.name() == meant.back().name() &&
                                     before.attempts.back().lead().outcome != Outcome::kFinished;
    warn(Format(
        "found {} runs, and took the latest: '{}', started {}. --run takes {}{}", meant.size(),
        label, Date(meant.back().attempts.front().Start()), LatestOf(labels),
        is_after_unfinished
            ? ". If it resumes the one before, give both one run_id (--run-id, STEPTARE_RUN_ID)"
            : ""));
    meant.erase(meant.begin(), meant.end() - 1);
  }
  for (LoggedRun& job : meant) {
    MarkRunning(job.attempts.back(), std::chrono::system_clock::now());
    if (choice.rank) job = OfRank(job, *choice.rank);
  }
  return meant;
}

}  // namespace steptare::internal
