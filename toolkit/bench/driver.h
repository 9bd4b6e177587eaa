// Runs each case of a benchmark in new processes, one for each rank, and gathers the report.
#pragma once

#include <functional>
#include <vector>

#include "steptare/bench_report.h"
#include "toolkit/bench/child_process.h"

namespace steptare::internal {

struct Launch {
  // Must find its RankJob in the environment, and write its outcome.
  Command command;
  int benchmark = 0;
  // Called many times a second. An exception from it ends the ranks and passes through.
  std::function<void()> check_interrupt = [] {};
};

// This program, with the arguments that it was started with.
Command OwnCommand();

// A case that fails is reported as failed. Throws std::invalid_argument if the first case finds
// that the model cannot be used at all, or if the logs' folder cannot be made.
BenchReport RunCases(const std::vector<BenchCase>& cases, const BenchOptions& options,
                     const Launch& launch);

}  // namespace steptare::internal
