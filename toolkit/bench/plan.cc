#include "toolkit/bench/plan.h"

#include <algorithm>
#include <stdexcept>

#include "base/text/format.h"
#include "toolkit/bench/measure.h"

namespace steptare {

std::string Name(const BenchCase& bench_case) {
  const auto& [mode, task, batch_size, world_size] = bench_case;
  const std::string batch = batch_size ? Format("-b{}", *batch_size) : "";
  return Format("{}-{}{}-w{}", Name(mode), Name(task), batch, world_size);
}

namespace internal {
namespace {

constexpr int kMaxWorldSize = 256;
constexpr int kMaxThreads = 4096;
constexpr std::int64_t kMaxBatchSize = std::int64_t{1} << 40;

void CheckRange(const std::string& what, std::int64_t value, std::int64_t most) {
  if (value >= 1 && value <= most) return;
  throw std::invalid_argument(Format("{} is {}: it must be from 1 to {}", what, value, most));
}

void Check(const BenchOptions& options, const ModelKind& kind) {
  if (options.name.empty()) throw std::invalid_argument("the name is empty: give one");
  for (std::int64_t size : options.batch_sizes) CheckRange("a batch size", size, kMaxBatchSize);
  for (int size : options.world_sizes) CheckRange("a world size", size, kMaxWorldSize);
  if (options.threads) CheckRange("the number of threads", *options.threads, kMaxThreads);
  CheckRange("the number of warm-up steps", options.warmup_steps, kMaxTimedSteps);
  CheckRange("the number of timed steps", options.min_steps, kMaxTimedSteps);
  if (options.min_time < Duration::zero()) {
    throw std::invalid_argument("the time to measure for is negative: give zero or more");
  }
  if (options.timeout <= options.min_time) {
    throw std::invalid_argument(
        Format("the timeout is {:g} s, and measuring alone takes {:g} s: raise the timeout",
               Seconds(options.timeout), Seconds(options.min_time)));
  }
  for (BenchMode mode : options.modes) {
    if (std::ranges::count(kind.modes, mode) > 0) continue;
    std::string usable;
    for (BenchMode own : kind.modes)
      usable += Format("{}{}", usable.empty() ? "" : " or ", Name(own));
    throw std::invalid_argument(
        Format("the mode {} does not apply to {}: use {}", Name(mode), kind.description, usable));
  }
  if (!kind.trains && std::ranges::count(options.tasks, BenchTask::kTraining) > 0) {
    throw std::invalid_argument(kind.description +
                                " has no backward pass and cannot be trained: use inference");
  }
}

// In order, each once.
template <typename T>
std::vector<T> Choose(std::vector<T> given, std::vector<T> otherwise) {
  if (given.empty()) return otherwise;
  std::ranges::sort(given);
  given.erase(std::ranges::unique(given).begin(), given.end());
  return given;
}

}  // namespace

std::vector<BenchCase> PlanCases(const BenchOptions& options, const ModelKind& kind) {
  Check(options, kind);
  std::vector<BenchTask> tasks = {BenchTask::kInference};
  if (kind.trains) tasks.push_back(BenchTask::kTraining);
  using Size = std::optional<std::int64_t>;
  const std::vector<Size> batch_sizes =
      Choose<Size>({options.batch_sizes.begin(), options.batch_sizes.end()}, {Size()});
  std::vector<BenchCase> cases;
  for (BenchTask task : Choose(options.tasks, tasks)) {
    for (int world_size : Choose(options.world_sizes, {1})) {
      for (const Size& batch_size : batch_sizes) {
        for (BenchMode mode : Choose(options.modes, kind.modes)) {
          cases.push_back({mode, task, batch_size, world_size});
        }
      }
    }
  }
  return cases;
}

std::optional<std::size_t> OwnLoss(const std::vector<Output>& outputs) {
  if (outputs.empty())
    throw std::runtime_error(
        "the model cannot be trained: no tensor in its output requires a gradient");
  for (const auto sign : {&Output::named_loss, &Output::scalar}) {
    const auto found = std::ranges::find_if(outputs, sign);
    if (found != outputs.end()) return found - outputs.begin();
  }
  return std::nullopt;
}

}  // namespace internal
}  // namespace steptare
