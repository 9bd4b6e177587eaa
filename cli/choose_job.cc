#include "cli/choose_job.h"

#include <algorithm>
#include <map>

#include "base/text/wording.h"

namespace steptare::reports {
namespace {

constexpr std::size_t kMaxListed = 10;

// Where several share a name, the name alone means the latest, so the first is "#1".
std::vector<std::string> Numbered(const std::vector<Job>& jobs) {
  std::vector<std::string> labels = Labels(jobs);
  std::map<std::string, int> total;
  for (const Job& job : jobs) ++total[job.name()];
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (labels[i] == jobs[i].name() && total[labels[i]] > 1) labels[i] += "#1";
  }
  return labels;
}

std::string Listed(const std::vector<std::string>& labels) {
  std::string list;
  for (std::size_t i = 0; i < std::min(labels.size(), kMaxListed); ++i) {
    list += (i == 0 ? "'" : ", '") + labels[labels.size() - 1 - i] + "'";
  }
  return labels.size() > kMaxListed ? list + " and older ones" : list;
}

Job OfRank(const Job& job, int rank) {
  Job own;
  for (const internal::Attempt& attempt : job.attempts) {
    for (const internal::LogOutline& log : attempt.logs) {
      if (log.header.identity.rank == rank) own.attempts.push_back({{log}, /*alone=*/true});
    }
  }
  if (own.attempts.empty()) {
    throw std::runtime_error("run '" + job.name() + "' has no log of rank " + std::to_string(rank));
  }
  return own;
}

}  // namespace

std::vector<Job> ChooseJobs(const Choice& choice, bool all, const Warn& warn) {
  const std::vector<Job> jobs = SortIntoJobs(internal::FindLogs(choice.paths, warn));
  const std::vector<std::string> labels = Numbered(jobs);
  std::vector<Job> meant;
  std::string label;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (!choice.run.empty() && choice.run != jobs[i].name() && choice.run != labels[i]) continue;
    meant.push_back(jobs[i]);
    label = labels[i];
  }
  if (meant.empty()) {
    throw std::runtime_error("no run is named '" + choice.run + "': the logs are of " +
                             Listed(labels));
  }
  if (meant.size() > 1 && !all) {
    warn("found " + std::to_string(meant.size()) + " runs, and took the latest: '" + label +
         "', started " + Date(meant.back().attempts.front().Start()) + ". --run takes " +
         Listed(labels));
    meant.erase(meant.begin(), meant.end() - 1);
  }
  for (Job& job : meant) {
    MarkRunning(job, std::chrono::system_clock::now());
    if (choice.rank) job = OfRank(job, *choice.rank);
  }
  return meant;
}

}  // namespace steptare::reports
