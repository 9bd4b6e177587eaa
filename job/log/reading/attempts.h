// Sorts logs into attempts: one start of a job, with a log for each rank and worker.
// docs/command.md states the rules.
#pragma once

#include <vector>

#include "job/log/reading/finding_logs.h"

namespace steptare::internal {

struct Attempt {
  // By group and rank, and never empty. A rank has several if it alone was restarted.
  std::vector<LogOutline> logs;
  // Shows the one rank's own account, whatever the size of its world.
  bool alone = false;

  // That of the lowest rank, whose clock is the job's.
  const LogOutline& lead() const { return logs.front(); }
  UnixTime Start() const;
  UnixTime LastWrite() const;
  // The id that its logs state, if they do; and else that of a run which begins with it.
  std::string StatedId() const;
  std::string Id() const;
  // Whether its processes are no ranks, so that only their sum has the figures of one.
  bool IsSummed() const;
  bool IsARank(const LogOutline& log) const;
};

// In the order of their starts.
std::vector<Attempt> SortIntoAttempts(std::vector<LogOutline> logs);

// Whether the first was still written after the second began.
bool Outlasts(const LogOutline& earlier, const LogOutline& later);

// Marks a log as running if its writer lives or, where that is unknown, wrote just now.
void MarkRunning(LogOutline& log, UnixTime now);
void MarkRunning(Attempt& attempt, UnixTime now);

}  // namespace steptare::internal
