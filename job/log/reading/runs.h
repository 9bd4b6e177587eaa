// Sorts logs into jobs: a job is the attempts of one run, and an attempt is one log for each rank.
// docs/command.md states the rules.
#pragma once

#include <string>
#include <vector>

#include "job/log/reading/finding_logs.h"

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

struct LoggedRun {
  std::vector<Attempt> attempts;  // Oldest first, and never empty.

  const std::string& name() const { return attempts.front().lead().header.identity.run; }
  Duration Wall() const;
};

// In the order in which their last attempts began.
std::vector<LoggedRun> SortIntoRuns(std::vector<LogOutline> logs);

// A run's name; from the second job of that name on, with a number such as "#2".
std::vector<std::string> Labels(const std::vector<LoggedRun>& jobs);

// Marks the logs of the last attempt whose writers live or, where that is unknown, wrote just now.
void MarkRunning(LoggedRun& job, UnixTime now);
void MarkRunning(Attempt& attempt, UnixTime now);

}  // namespace steptare::internal
