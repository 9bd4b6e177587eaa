// What to benchmark and for how long, for BenchmarkModule and `steptare bench`. Plain values.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "steptare/clock.h"

namespace steptare {

// How the module is run. kCompile is torch.compile, which only Python has.
enum class BenchMode { kEager, kTorchScript, kCompile, kAoti };
inline constexpr std::array kBenchModes = {BenchMode::kEager, BenchMode::kTorchScript,
                                           BenchMode::kCompile, BenchMode::kAoti};

constexpr std::string_view Name(BenchMode mode) {
  constexpr std::array kNames = {"eager", "torchscript", "compile", "aoti"};
  return kNames[static_cast<std::size_t>(mode)];
}

// A step is a forward pass without gradients, or forward, backward and an optimiser update.
enum class BenchTask { kInference, kTraining };
inline constexpr std::array kBenchTasks = {BenchTask::kInference, BenchTask::kTraining};

constexpr std::string_view Name(BenchTask task) {
  return task == BenchTask::kInference ? "inference" : "training";
}

inline constexpr std::int64_t kDefaultBatchSize = 8;

// Every combination of mode, task, batch size and world size is one case.
struct BenchOptions {
  // Names the report and the run logs.
  std::string name = "model";
  // By default all that apply to the module.
  std::vector<BenchMode> modes;
  std::vector<BenchTask> tasks;
  // For each rank. By default the factory's own, or kDefaultBatchSize if it must be told.
  std::vector<std::int64_t> batch_sizes;
  std::vector<int> world_sizes = {1};
  // "cpu", a kind of accelerator such as "cuda", or "auto": the accelerator if there is one.
  std::string device = "auto";
  // For each rank. By default torch's own number for one rank, and equal shares of the cores for
  // several.
  std::optional<int> threads;
  // Warm-up ends after this many steps in a row without a compile.
  std::int64_t warmup_steps = 5;
  // Timing goes on until it has both.
  std::int64_t min_steps = 20;
  Duration min_time = std::chrono::seconds(2);
  // A process that takes longer is killed, and its case fails.
  Duration timeout = std::chrono::hours(1);
  // Each case writes its run logs to a folder of its name in here.
  std::filesystem::path log_dir;
  // Says on standard error what is running.
  bool progress = true;
};

struct BenchCase {
  BenchMode mode = BenchMode::kEager;
  BenchTask task = BenchTask::kInference;
  // Empty where it is left to the factory.
  std::optional<std::int64_t> batch_size;
  int world_size = 1;

  bool operator==(const BenchCase&) const = default;
};

// Such as "compile-training-b32-w2".
std::string Name(const BenchCase& bench_case);

}  // namespace steptare
