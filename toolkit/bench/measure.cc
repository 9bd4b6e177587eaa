#include "toolkit/bench/measure.h"

#include <algorithm>
#include <mutex>
#include <ranges>

#include "toolkit/bench/resident_memory.h"

namespace steptare::internal {
namespace {

// Keeps the compiles of one prefix. They tell afterwards which steps were not steady, so that a
// timed step need not read the account.
class RecompileRecorder final : public Exporter {
 public:
  explicit RecompileRecorder(std::string_view prefix) : prefix_(prefix) {}

  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override {
    const std::scoped_lock lock(mutex_);
    for (const TareEvent& event : events) {
      if (event.prefix != prefix_ || event.category != Category::kCompile) continue;
      if (recompiles_.empty() || recompiles_.back().step != event.step) {
        recompiles_.push_back({.rank = snapshot.identity.rank, .step = event.step});
      }
      Recompile& recompile = recompiles_.back();
      recompile.duration += event.duration;
      if (recompile.details.reason.empty() && event.details != CompileDetails{}) {
        recompile.details = event.details;
      }
    }
  }

  std::vector<Recompile> recompiles() const {
    const std::scoped_lock lock(mutex_);
    return recompiles_;
  }

 private:
  const std::string prefix_;
  mutable std::mutex mutex_;
  std::vector<Recompile> recompiles_;
};

Duration CompileTime(const Snapshot& snapshot) {
  Duration total{};
  for (const PrefixTotals& prefix : snapshot.prefixes) total += prefix.time[Category::kCompile];
  return total;
}

// Runs `count` steps as one loop, waits for the device in the last, and appends their times.
void RunSteps(Run& run, const Workload& workload, std::string_view prefix, std::int64_t count,
              std::vector<Duration>& times) {
  Device* const device = workload.device.get();
  const std::size_t first = times.size();
  times.resize(first + count);
  bool marked = device != nullptr && device->Mark(0);
  Duration last = run.compiles().Now();
  for (const int i : run.Loop(prefix, std::views::iota(0, static_cast<int>(count)))) {
    workload.step();
    run.Add({.samples = workload.setup.batch_size});
    if (device != nullptr) {
      marked = marked && device->Mark(i + 1);
      // A device without events has to be waited for in every step.
      if (!marked || i + 1 == count) device->Fence();
    }
    const Duration now = run.compiles().Now();
    times[first + i] = now - last;
    last = now;
  }
  for (int i = 0; marked && i < count; ++i) times[first + i] = device->Between(i, i + 1);
}

// Returns the time of the last step.
Duration WarmUp(Run& run, const Workload& workload, const BenchOptions& options,
                RankResult& result) {
  std::vector<Duration> times;
  std::int64_t quiet = 0;
  std::int64_t compiling = 0;
  result.compile = CompileTime(run.Snapshot());
  while (quiet < options.warmup_steps && compiling < kMaxCompilingWarmupSteps) {
    RunSteps(run, workload, "warmup", 1, times);
    const Duration before = std::exchange(result.compile, CompileTime(run.Snapshot()));
    const std::int64_t compiled = workload.largest(result.compile > before ? 1 : 0);
    compiling += compiled;
    quiet = compiled > 0 ? 0 : quiet + 1;
  }
  result.settled = quiet > 0;
  return times.back();
}

// Ranks must take equally many steps, but a collective in every step would be timed with it. So
// steps go in rounds of about a tenth of the time, and the ranks agree on each round's length.
void TimeSteps(Run& run, const Workload& workload, const BenchOptions& options,
               std::string_view prefix, Duration step_time, std::vector<Duration>& times) {
  const std::int64_t longest_round = workload.device ? Device::kSlots - 1 : kMaxTimedSteps;
  Duration spent{};
  while (true) {
    const std::int64_t done = std::ssize(times);
    std::int64_t wanted = options.min_steps - done;
    if (spent < options.min_time) {
      const Duration round = std::min(options.min_time / 10, options.min_time - spent);
      wanted = std::max<std::int64_t>(round / std::max(step_time, Duration(1)), 1);
    }
    const std::int64_t count =
        std::min({workload.largest(wanted), longest_round, kMaxTimedSteps - done});
    if (count <= 0) return;
    RunSteps(run, workload, prefix, count, times);
    spent = run.Snapshot().Find(prefix)->Net();
    step_time = spent / std::ssize(times);
  }
}

}  // namespace

RankResult MeasureCase(Run& run, const Workload& workload, const BenchOptions& options,
                       BenchTask task, bool timed) {
  const std::string_view prefix = task == BenchTask::kTraining ? "train" : "eval";
  const auto recorder = std::make_shared<RecompileRecorder>(prefix);
  run.AddExporter(recorder, {.name = "benchmark", .timeout = std::chrono::minutes(1)});
  RankResult result{.setup = workload.setup};
  const Duration step_time = WarmUp(run, workload, options, result);
  if (timed) {
    ResetPeakResidentBytes();
    TimeSteps(run, workload, options, prefix, step_time, result.steps);
    result.peak_memory = {PeakResidentBytes(), workload.peak_device_bytes()};
  }
  const Summary summary = run.Finish();
  const Snapshot& end = summary.snapshot();
  if (const PrefixTotals* totals = end.Find(prefix)) result.gross = totals->gross;
  result.recompile_limit_reached = end.recompile_limit_reached;
  result.detectors = end.detectors;
  result.recompiles = recorder->recompiles();
  return result;
}

}  // namespace steptare::internal
