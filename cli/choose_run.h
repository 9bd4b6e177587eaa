// Which of the runs in some files and folders a command is about.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/log/reading/runs.h"

namespace steptare::internal {

struct Choice {
  std::vector<std::filesystem::path> paths;
  // A run's name, for its latest; NAME#2 for the second of that name; its id; empty for the latest
  // of all.
  std::string run;
  // Makes it a job of this rank alone, which shows the rank's own account.
  std::optional<int> rank;
};

// All that are meant or else the latest, and then it tells `warn` which it took, if there were
// several. Throws std::runtime_error.
std::vector<LoggedRun> ChooseRuns(const Choice& choice, bool all, const Warn& warn);

inline LoggedRun ChooseRun(const Choice& choice, const Warn& warn) {
  return ChooseRuns(choice, /*all=*/false, warn).front();
}

}  // namespace steptare::internal
