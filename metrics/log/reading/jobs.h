// Sorts logs into jobs: a job is the attempts of one run, and an attempt is one log for each rank.
// docs/command.md states the rules.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "metrics/log/reading/log_reader.h"

namespace steptare::internal {

struct Attempt {
  // By rank, and never empty. A rank has several if it alone was restarted.
  std::vector<LogOutline> logs;
  // Shows the one rank's own account, whatever the size of its world.
  bool alone = false;

  // That of the lowest rank, whose clock is the job's.
  const LogOutline& lead() const { return logs.front(); }
  UnixTime Start() const;
  UnixTime LastWrite() const;
};

struct Job {
  std::vector<Attempt> attempts;  // Oldest first, and never empty.

  const std::string& name() const { return attempts.front().lead().header.identity.run; }
  Duration Wall() const;
};

// The logs that `paths` name: files, and the *.jsonl in folders. Throws BadLog, also for none.
std::vector<LogOutline> FindLogs(const std::vector<std::filesystem::path>& paths, const Warn& warn);

// In the order in which their last attempts began.
std::vector<Job> SortIntoJobs(std::vector<LogOutline> logs);

// Marks the logs of the last attempt that were written just now, unless some rank has finished.
void MarkRunning(Job& job, UnixTime now);

}  // namespace steptare::internal
