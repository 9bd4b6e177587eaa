#include "cli/choose_job.h"

#include <algorithm>
#include <map>

#include "metrics/text/wording.h"

namespace steptare::reports {
namespace {

constexpr std::size_t kMaxListed = 10;

// A run's name, with its number where several share it.
std::vector<std::string> Labels(const std::vector<Job>& jobs) {
  std::map<std::string, int> total;
  for (const Job& job : jobs) ++total[job.name()];
  std::map<std::string, int> number;
  std::vector<std::string> labels;
  for (const Job& job : jobs) {
    labels.push_back(job.name());
    if (total[job.name()] > 1) labels.back() += "#" + std::to_string(++number[job.name()]);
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

Job ChooseJob(const Choice& choice, const Warn& warn) {
  const std::vector<Job> jobs = SortIntoJobs(internal::FindLogs(choice.paths, warn));
  const std::vector<std::string> labels = Labels(jobs);
  std::vector<std::size_t> meant;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (choice.run.empty() || choice.run == jobs[i].name() || choice.run == labels[i]) {
      meant.push_back(i);
    }
  }
  if (meant.empty()) {
    throw std::runtime_error("no run is named '" + choice.run + "': the logs are of " +
                             Listed(labels));
  }
  Job job = jobs[meant.back()];
  MarkRunning(job, std::chrono::system_clock::now());
  if (meant.size() > 1) {
    warn("found " + std::to_string(meant.size()) + " runs, and took the latest: '" +
         labels[meant.back()] + "', started " + Date(job.attempts.front().Start()) +
         ". --run takes " + Listed(labels));
  }
  return choice.rank ? OfRank(job, *choice.rank) : job;
}

}  // namespace steptare::reports
