// The results of a module benchmark. Printed to a stream, a report is its table. Plain values.
#pragma once

#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "steptare/bench_options.h"
#include "steptare/tare_event.h"

namespace steptare {

// Of the timed steps in which no rank compiled, on the slowest rank.
struct StepQuantiles {
  struct Interval {
    Duration low{};
    Duration high{};
  };

  std::int64_t count = 0;
  Duration min{}, p10{}, median{}, p90{}, p99{}, max{};
  // At least 95% confidence for the median. It takes six steps.
  std::optional<Interval> interval;
};

// A compile after warm-up.
struct Recompile {
  int rank = 0;
  std::int64_t step = 0;  // Among the timed steps, from 1.
  Duration duration{};
  CompileDetails details;
};

struct PeakMemory {
  // The resident size of the whole process while it was timed.
  std::int64_t host_bytes = 0;
  // The most that torch had allocated on the accelerator since the process began.
  std::optional<std::int64_t> device_bytes;
};

// The number of steps after which a compile has paid for itself, against the eager case.
struct Payback {
  // Empty for never: the compiled step is not measurably faster.
  std::optional<std::int64_t> steps;
};

struct BenchFailure {
  enum class Cause {
    kCase,    // Anything that another case may not meet, such as too little memory.
    kInputs,  // The model does not take inputs of the shapes or types given.
    kModel,   // The model cannot be had or used in any case.
  };

  Cause cause = Cause::kCase;
  std::string message;
  std::string details;  // A traceback, or the end of the process's output.
};

struct BenchResult {
  BenchCase bench_case;
  // If set, nothing below was measured.
  std::optional<BenchFailure> failure;
  std::int64_t batch_size = 0;
  std::string device;
  int threads = 0;
  // Up to the end of warm-up, on the slowest rank: in a new process with an empty cache, and in
  // another with the cache which that left. Empty where not run, or where the detector is off.
  std::optional<Duration> cold_compile;
  std::optional<Duration> warm_compile;
  // Empty for an eager case, and without one to compare with.
  std::optional<Payback> cold_payback;
  std::optional<Payback> warm_payback;
  std::int64_t timed_steps = 0;
  // Empty if every timed step compiled.
  std::optional<StepQuantiles> steady;
  // Net, of all ranks together.
  std::optional<double> samples_per_second;
  std::vector<PeakMemory> peak_memory;  // By rank.
  std::vector<Recompile> recompiles;
  // What a reader should know before trusting the figures.
  std::vector<std::string> warnings;
  std::filesystem::path log_dir;
};

struct BenchReport {
  std::string name;
  std::vector<BenchResult> results;

  // 0 if every case ran, 2 if each failed for its inputs, otherwise 1.
  int ExitStatus() const;
  std::string Table() const;
  std::string Json() const;
};

std::ostream& operator<<(std::ostream& out, const BenchReport& report);

}  // namespace steptare
