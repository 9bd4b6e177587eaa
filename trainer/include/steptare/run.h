// The account of one training process: wrap the loop, report the work, read the rates.
//
//   steptare::Run run({.name = "digits"});
//   for (auto& batch : run.Loop("train", *loader)) {
//     TrainStep(batch);
//     run.Add({.samples = batch.data.size(0)});
//   }
//   std::cout << run.Finish();
//
// One thread at a time records. The run passes to another between loops and steps, or with its
// innermost scope; what a second thread records in mid-step is counted and dropped. Recording never
// throws. Any thread may report compiles, read, add exporters and finish.
#pragma once

#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "steptare/compile_sink.h"
#include "steptare/device.h"
#include "steptare/exporter.h"
#include "steptare/finding.h"
#include "steptare/scope.h"
#include "steptare/snapshot_source.h"
#include "steptare/summary.h"

namespace steptare {

struct RunOptions {
  std::string name = "run";
  // By default the steady clock.
  std::shared_ptr<const Clock> clock;
  // Shows step, net rate and time left on standard error, on rank 0.
  bool progress = false;
  // The global step at the start, and the one at which training will end. Without the latter, time
  // left is to the end of the open loop, if its range has a size.
  std::int64_t first_step = 0;
  std::optional<std::int64_t> total_steps;
  std::string global_step_prefix = "train";
  // By default from the variables of torchrun, Open MPI or Slurm; the replica is the rank.
  std::optional<int> rank;
  std::optional<int> world_size;
  std::optional<int> local_rank;
  std::optional<int> replica;
  // Of this rank's device, for MFU.
  std::optional<double> peak_flops_per_second;
  // Whether to drain and time the accelerator: `device`, or else libtorch's if it has one.
  bool fence = true;
  std::shared_ptr<Device> device;
  // Whether threads of its own read the job's resources and watch for stalls. Under another clock
  // they do not, unless one of the two limits is given.
  bool resources = true;
  bool stalls = true;
  // A longer wait is a stall. By default STEPTARE_STALL_AFTER, or else learnt from the run.
  std::optional<Duration> stall_after;
  // A wait this long ends the process with status 124. By default STEPTARE_ABORT_AFTER, or never.
  std::optional<Duration> abort_after;
  // Whether the log records the values of the program's arguments, and not only short marks for
  // them. By default STEPTARE_KEEP_ARGUMENTS.
  std::optional<bool> keep_arguments;
  // Attempts with the same id are one run. By default STEPTARE_RUN_ID, or else the logs show it.
  std::optional<std::string> run_id;
  // Of each device held, or of each host where there is none. By default STEPTARE_PRICE_PER_HOUR.
  std::optional<double> price_per_hour;
  // How long the job has run already. The run begins that long ago, outside every phase.
  Duration start_up{};
};

struct LoopOptions {
  // Iterations for each optimiser update.
  std::int64_t batches_per_step = 1;
  // How many iterations are expected, for the time left. Loop takes it from a range with a size.
  std::optional<std::int64_t> batches;
};

template <typename Range>
class LoopRange;

class Run {
 public:
  // Throws std::invalid_argument for a bad option.
  explicit Run(RunOptions options = {});
  // Finishes the run, as exit() also does.
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  // A phase that books each fetch from `range` as data wait and each body as a step. It opens when
  // a `for` starts and closes when that is left, however. A temporary range is kept alive.
  // Bad options throw std::invalid_argument when it opens.
  template <typename Range>
  LoopRange<Range> Loop(std::string_view prefix, Range&& range, LoopOptions options = {}) {
    return {*this, prefix, std::forward<Range>(range), options};
  }
  LoopScope OpenLoop(std::string_view prefix, LoopOptions options = {});

  // What a loop is made of, for code that has no range.
  Scope Phase(std::string_view prefix) noexcept;
  Scope Step() noexcept;
  Scope Time(Category category) noexcept;

  // Names a part of the time in `step`, such as "forward" or "rollout". The innermost has the time.
  PartScope Part(std::string_view name) noexcept;

  // A compile that no detector sees, from any thread.
  CompileSpan Compiling(std::string_view backend = "manual", bool background = false) noexcept;

  // Work done, for the innermost prefix. A call with a negative or non-finite amount is dropped.
  void Add(const Work& work) noexcept;
  // The same in a unit of the program's own, such as "env_steps".
  void Count(std::string_view unit, Amount amount = 1) noexcept;
  // The latest value of a scalar, such as the loss. It need not be finite.
  void Record(std::string_view name, double value) noexcept;
  // The same for a number that is still on an accelerator: see Later in steptare/torch_device.h.
  void Add(WorkKind kind, std::unique_ptr<LateValue> amount) noexcept;
  void Record(std::string_view name, std::unique_ptr<LateValue> value) noexcept;

  // For a step learnt from a checkpoint. These throw std::invalid_argument for a negative number.
  void SetGlobalStep(std::int64_t step);
  void SetTotalSteps(std::int64_t steps);

  steptare::Snapshot Snapshot() const;
  steptare::Summary Summary() const;
  // The figures of an interval, such as one epoch.
  steptare::Summary Summary(const steptare::Snapshot& since) const;
  // Why the run is slow, the dearest cause first.
  std::vector<Finding> Findings() const;
  // Adds to the set-up that the log records and `steptare compare` shows, such as "batch_size".
  void Describe(std::string_view key, std::string_view value) noexcept;
  // The page that a scrape gives.
  std::string MetricsText() const;

  // The run keeps the exporter until it ends. Throws for bad options, or after the end.
  void AddExporter(std::shared_ptr<Exporter> exporter, ExporterOptions options = {});

  // Gives the run the outcome `failed` when it ends.
  void Fail(std::string_view cause, std::string_view message = {});

  // Closes what is open, and waits for the exporters' last call. Later recording is ignored. In a
  // `catch`, the run has failed with that exception.
  steptare::Summary Finish();

  SnapshotSource snapshots() const;
  const CompileSink& compiles() const { return compiles_; }

 private:
  friend struct internal::RunCore;

  Scope MakeScope(std::int64_t id, Scope::Kind kind) noexcept;

  std::shared_ptr<internal::RunCore> core_;
  internal::Account& account_;
  CompileSink compiles_;
};

namespace internal {

// As a range-based `for` finds them. libtorch's data loaders are no std::ranges::range.
using std::begin;
using std::end;
template <typename Range>
auto Begin(Range& range) {
  return begin(range);
}
template <typename Range>
auto End(Range& range) {
  return end(range);
}

}  // namespace internal

// What Run::Loop returns, for a range-based `for`. The run must outlive it.
template <typename Range>
class [[nodiscard]] LoopRange {
  using Source = std::remove_reference_t<Range>;

 public:
  // Owns the open phase. It takes each element during the fetch, since a lazy range does its work
  // when it is dereferenced.
  class Iterator {
    using Position = decltype(internal::Begin(std::declval<Source&>()));
    using Limit = decltype(internal::End(std::declval<Source&>()));
    using Element = decltype(*std::declval<Position&>());
    using Value = std::remove_reference_t<Element>;
    static constexpr bool kHoldsValue = !std::is_reference_v<Element>;

   public:
    Iterator(LoopScope loop, Source& range)
        : loop_(std::move(loop)), position_(internal::Begin(range)), limit_(internal::End(range)) {
      loop_.BeginFetching();
      Fetch();
    }
    Iterator(const Iterator&) = delete;
    Iterator& operator=(const Iterator&) = delete;

    Value& operator*() { return *element_; }
    Iterator& operator++() {
      loop_.EndBody();
      if constexpr (kHoldsValue) {
        element_.reset();
      } else {
        element_ = nullptr;
      }
      ++position_;
      Fetch();
      return *this;
    }
    bool operator==(std::default_sentinel_t /*end*/) const { return !element_; }

   private:
    void Fetch() {
      if (position_ != limit_) {
        if constexpr (kHoldsValue) {
          element_.emplace(*position_);
        } else {
          Value&& element = static_cast<Value&&>(*position_);
          element_ = std::addressof(element);
        }
        loop_.BeginBody();
      } else {
        loop_.Close();
      }
    }

    LoopScope loop_;
    Position position_;
    Limit limit_;
    std::conditional_t<kHoldsValue, std::optional<std::remove_const_t<Value>>, Value*> element_{};
  };

  LoopRange(Run& run, std::string_view prefix, Range&& range, LoopOptions options)
      : run_(run), prefix_(prefix), range_(std::forward<Range>(range)), options_(options) {}

  Iterator begin() {
    LoopOptions options = options_;
    if constexpr (requires { std::ssize(range_); }) {
      if (!options.batches) options.batches = static_cast<std::int64_t>(std::ssize(range_));
    }
    return {run_.OpenLoop(prefix_, options), range_};
  }
  std::default_sentinel_t end() const { return {}; }

 private:
  Run& run_;
  std::string prefix_;
  Range range_;
  LoopOptions options_;
};

}  // namespace steptare
