// Warms up and times the steps of one rank. It knows nothing of torch: C++ and Python each hand it
// a step to call.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "steptare/bench_report.h"
#include "steptare/run.h"

namespace steptare::internal {

inline constexpr std::int64_t kMaxTimedSteps = 1'000'000;
// Warm-up gives up on a module that has compiled in this many of its steps.
inline constexpr std::int64_t kMaxCompilingWarmupSteps = 50;

// What a rank says of its own set-up.
struct RankSetup {
  std::int64_t batch_size = 0;
  std::string device = "cpu";
  int threads = 0;
  std::vector<std::string> warnings;
};

struct Workload {
  RankSetup setup;
  std::function<void()> step;
  // The largest of the ranks' values. All ranks call it together, never inside a step.
  std::function<std::int64_t(std::int64_t)> largest = [](std::int64_t value) { return value; };
  // Null on the CPU. Otherwise steps are timed by its events, with no wait between them.
  std::shared_ptr<Device> device;
  std::function<std::optional<std::int64_t>()> peak_device_bytes = [] { return std::nullopt; };
};

struct RankResult {
  RankSetup setup;
  Duration compile{};  // From the start of the run to the end of warm-up.
  bool settled = true;
  bool recompile_limit_reached = false;
  std::map<std::string, Quality> detectors;
  // The rest is of the timed steps.
  std::vector<Duration> steps;
  Duration gross{};
  std::vector<Recompile> recompiles;
  PeakMemory peak_memory;
};

// Books warm-up to the prefix `warmup` and, if `timed`, the timed steps to `train` or `eval`.
// Finishes the run. An exception from the workload passes through.
RankResult MeasureCase(Run& run, const Workload& workload, const BenchOptions& options,
                       BenchTask task, bool timed);

}  // namespace steptare::internal
