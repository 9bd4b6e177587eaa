#include "cli/choose_run.h"

#include <algorithm>
#include <map>

#include "base/text/wording.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxListed = 10;

// Where several share a name, the name alone means the latest, so the first is "#1".
std::vector<std::string> Numbered(const std::vector<LoggedRun>& jobs) {
  std::vector<std::string> labels = Labels(jobs);
  std::map<std::string, int> total;
  for (const LoggedRun& job : jobs) ++total[job.name()];
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (labels[i] == jobs[i].name() && total[labels[i]] > 1) labels[i] += "#1";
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
  LoggedRun own;
  for (const Attempt& attempt : job.attempts) {
    for (const LogOutline& log : attempt.logs) {
      if (log.header.identity.rank == rank) own.attempts.push_back({{log}, /*alone=*/true});
    }
  }
  if (own.attempts.empty()) {
    throw std::runtime_error("run '" + job.name() + "' has no log of rank " + std::to_string(rank));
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
    if (!choice.run.empty() && choice.run != jobs[i].name() && choice.run != labels[i]) continue;
    meant.push_back(jobs[i]);
    label = labels[i];
  }
  if (meant.empty()) {
    throw std::runtime_error("no run is named '" + choice.run + "': the logs are of " +
                             LatestOf(labels));
  }
  if (meant.size() > 1 && !all) {
    warn("found " + std::to_string(meant.size()) + " runs, and took the latest: '" + label +
         "', started " + Date(meant.back().attempts.front().Start()) + ". --run takes " +
         LatestOf(labels));
    meant.erase(meant.begin(), meant.end() - 1);
  }
  for (LoggedRun& job : meant) {
    MarkRunning(job, std::chrono::system_clock::now());
    if (choice.rank) job = OfRank(job, *choice.rank);
  }
  return meant;
}

}  // namespace steptare::internal
