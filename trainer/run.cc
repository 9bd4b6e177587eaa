#include "steptare/run.h"

#include <cmath>
#include <exception>
#include <stdexcept>

#include "metrics/export/compile_logger.h"
#include "metrics/export/progress.h"
#include "steptare/metrics_text.h"
#include "trainer/identity.h"
#include "trainer/run_core.h"

namespace steptare {
namespace {

std::atomic<std::shared_ptr<Device> (*)()> make_default_device{nullptr};

std::int64_t CheckSteps(const char* what, std::int64_t value, std::int64_t least = 0) {
  constexpr std::int64_t kMost = std::int64_t{1} << 53;
  if (value < least || value > kMost) {
    throw std::invalid_argument(std::string(what) + " is " + std::to_string(value) +
                                ": it must be from " + std::to_string(least) + " to 2^53");
  }
  return value;
}

std::shared_ptr<internal::RunCore> MakeCore(const RunOptions& options) {
  const std::optional<double> peak = options.peak_flops_per_second;
  if (peak && !(std::isfinite(*peak) && *peak >= 1)) {
    throw std::invalid_argument("peak_flops_per_second is " + Shortest(*peak) +
                                ": give a finite number of at least 1, such as 989e12");
  }
  if (options.total_steps) CheckSteps("total_steps", *options.total_steps);
  internal::AccountOptions account{
      .identity = internal::ResolveIdentity(options),
      .clock = options.clock,
      .first_step = CheckSteps("first_step", options.first_step),
      .global_step_prefix = internal::CleanName(options.global_step_prefix),
      .peak_flops_per_second = peak};
  std::shared_ptr<Device> device = options.fence ? options.device : nullptr;
  if (const auto make = make_default_device.load(); options.fence && !device && make != nullptr) {
    device = make();
  }
  return std::make_shared<internal::RunCore>(std::move(account), std::move(device));
}

// Queued device work would otherwise run during the compile, and be subtracted with it.
std::function<void(bool)> FenceBeforeCompiles(const std::shared_ptr<internal::RunCore>& shared) {
  if (!shared->device) return {};
  return [weak = std::weak_ptr(shared)](bool live) {
    const auto core = weak.lock();
    if (core == nullptr) return;
    core->device->Interrupt();
    if (!live) return;
    core->account->NoteDrain(core->device->Fence());
  };
}

}  // namespace

void SetDefaultDevice(std::shared_ptr<Device> (*make)()) { make_default_device = make; }

Run::Run(RunOptions options)  // NOLINT(performance-unnecessary-value-param): made in place
    : core_(MakeCore(options)),
      account_(*core_->account),
      compiles_(core_->account, FenceBeforeCompiles(core_)) {
  if (options.total_steps) SetTotalSteps(*options.total_steps);
  AddExporter(std::make_shared<internal::CompileLogger>(),
              {.name = "the log of compiles",
               .interval = std::chrono::milliseconds(100),
               .timeout = std::chrono::seconds(1)});
  if (options.progress && account_.options().identity.rank == 0) {
    const auto progress = std::make_shared<internal::Progress>();
    AddExporter(progress, progress->options());
  }
  internal::FinishAtExit(core_);
}

Run::~Run() { core_->Finish(); }

LoopScope Run::OpenLoop(std::string_view prefix, LoopOptions options) {
  const std::int64_t group = CheckSteps("batches_per_step", options.batches_per_step, 1);
  LoopScope loop;
  if (!account_.Recording()) return loop;
  core_->Announce(internal::RunCore::Edge::kPhase);
  core_->Fence();
  loop.id_ = account_.OpenLoop(prefix, group);
  if (loop.id_ == 0) return loop;
  loop.core_ = core_;
  loop.account_ = &account_;
  loop.on_device_ = core_->device.has_value();
  if (prefix == account_.options().global_step_prefix && !core_->total_steps_given) {
    const std::int64_t batches = std::min(options.batches.value_or(0), std::int64_t{1} << 53);
    account_.SetTotalSteps(batches > 0 ? account_.global_step() + (batches + group - 1) / group
                                       : 0);
  }
  return loop;
}

Scope Run::MakeScope(std::int64_t id, Scope::Kind kind) noexcept {
  Scope scope;
  if (id != 0) scope.core_ = core_;
  scope.id_ = id;
  scope.kind_ = kind;
  scope.exceptions_ = std::uncaught_exceptions();
  return scope;
}

Scope Run::Phase(std::string_view prefix) noexcept {
  if (!account_.Recording()) return {};
  core_->Announce(internal::RunCore::Edge::kPhase);
  core_->Fence();
  return MakeScope(account_.OpenPhase(prefix), Scope::Kind::kPhase);
}

Scope Run::Step() noexcept {
  if (!account_.Recording()) return {};
  if (account_.InStep()) return Time(Category::kStep);
  core_->Announce(internal::RunCore::Edge::kStep);
  if (core_->device) core_->device->BeginBody();
  return MakeScope(account_.OpenStep(), Scope::Kind::kStep);
}

Scope Run::Time(Category category) noexcept {
  if (category == Category::kCompile) {
    Scope scope;
    scope.compile_ = Compiling();
    return scope;
  }
  if (!account_.Recording()) return {};
  if (IsTare(category)) core_->Fence();
  return MakeScope(account_.OpenCategory(category), Scope::Kind::kCategory);
}

CompileSpan Run::Compiling(std::string_view backend, bool background) noexcept {
  return compiles_.Begin(backend, background ? Blocking::kNo : Blocking::kYes);
}

void Run::Add(const Work& work) noexcept { account_.Add(work); }

void Run::Record(std::string_view name, double value) noexcept { account_.Record(name, value); }

void Run::Add(WorkKind kind, std::unique_ptr<LateValue> amount) noexcept {
  core_->late_values.Add(kind, std::move(amount));
}

void Run::Record(std::string_view name, std::unique_ptr<LateValue> value) noexcept {
  core_->late_values.Add(name, std::move(value));
}

void Run::SetGlobalStep(std::int64_t step) {
  account_.SetGlobalStep(CheckSteps("the global step", step));
}

void Run::SetTotalSteps(std::int64_t steps) {
  account_.SetTotalSteps(CheckSteps("total_steps", steps));
  core_->total_steps_given = true;
}

Snapshot Run::Snapshot() const { return account_.Read(); }

Summary Run::Summary() const { return steptare::Summary(Snapshot()); }

Summary Run::Summary(const steptare::Snapshot& since) const {
  return steptare::Summary(Snapshot() - since);
}

std::string Run::MetricsText() const { return steptare::MetricsText(Snapshot()); }

void Run::AddExporter(std::shared_ptr<Exporter> exporter, ExporterOptions options) {
  core_->reporter.Add(std::move(exporter), std::move(options));
}

Summary Run::Finish() {
  core_->Finish();
  return Summary();
}

SnapshotSource Run::snapshots() const { return SnapshotSource(core_->account); }

}  // namespace steptare
