// Sorts attempts into runs, and only on evidence: docs/command.md states the rules.
#pragma once

#include <ranges>

#include "job/log/reading/attempts.h"

namespace steptare::internal {

struct LoggedRun {
  std::string id;
  std::vector<Attempt> attempts;  // Oldest first, and never empty.

  const std::string& name() const { return attempts.back().lead().header.identity.run; }
  Duration Wall() const;
  auto Logs() const { return attempts | std::views::transform(&Attempt::logs) | std::views::join; }
};

// In the order in which their last attempts began.
std::vector<LoggedRun> SortIntoRuns(std::vector<LogOutline> logs);

// Whether one of its logs had that id, before it showed which run it belongs to.
bool WasListedAs(const LoggedRun& run, const std::string& id);

// Whether it resumes from a step, or a scheduler has started it again.
inline bool MayContinue(const LogOutline& log) {
  return log.first_step > 0 || log.header.restart_count > 0;
}

}  // namespace steptare::internal
