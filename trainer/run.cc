#include "steptare/run.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <stdexcept>

#include "base/process/secrets.h"
#include "base/process/settings.h"
#include "base/text/format.h"
#include "metrics/metrics_text.h"
#include "trainer/identity.h"
#include "trainer/resources/sampler.h"
#include "trainer/resources/setup.h"
#include "trainer/run_core.h"
#include "trainer/stalls/watchdog.h"
#include "views/compile_logger.h"
#include "views/progress.h"

namespace steptare {
namespace {

std::atomic<std::shared_ptr<Device> (*)()> make_default_device{nullptr};

std::int64_t CheckSteps(const char* what, std::int64_t value, std::int64_t least = 0) {
  constexpr std::int64_t kMost = std::int64_t{1} << 53;
  if (value < least || value > kMost) {
    throw std::invalid_argument(Format("{} is {}: it must be from {} to 2^53", what, value, least));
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
      .peak_flops_per_second = peak,
      .start_up = std::clamp<Duration>(options.start_up, {}, std::chrono::days(365))};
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
    if (live) core->account->NoteDrain(core->device->Fence());
  };
}

void StartWatchers(const RunOptions& options, internal::RunCore& core) {
  const auto limit = [&](std::optional<Duration> given,
                         const char* variable) -> std::optional<Duration> {
    if (!given &&
        (!options.stalls || internal::PlaceSetting({}, variable, /*is_path=*/true).empty()))
      return std::nullopt;
    return internal::DurationSetting(given, variable);
  };
  const std::optional<Duration> stall_after = limit(options.stall_after, "STEPTARE_STALL_AFTER");
  const std::optional<Duration> abort_after = limit(options.abort_after, "STEPTARE_ABORT_AFTER");
  const std::string run_id = internal::TextSetting(options.run_id, "STEPTARE_RUN_ID").value_or("");
  if (run_id.size() > internal::kMaxNameBytes || Printable(run_id) != run_id) {
    throw std::invalid_argument(
        Format("the run_id is '{}': give text of at most {} bytes, with no control characters",
               Printable(ValidUtf8(run_id, 80)), internal::kMaxNameBytes));
  }
  const auto price = internal::AmountSetting(options.price_per_hour, "STEPTARE_PRICE_PER_HOUR");
  const AmountByName held = internal::HeldAtStart();
  core.account->Annotate([&, setup = internal::DescribeSetup()](Snapshot& notes) {
    notes.price_per_hour = price;
    notes.held = held;
    notes.run_id = run_id;
    notes.setup = setup;
    return true;
  });
  core.keeps_arguments =
      internal::FlagSetting(options.keep_arguments, "STEPTARE_KEEP_ARGUMENTS").value_or(false);
  core.DescribeArguments(internal::OwnArguments());
  // The machine's figures would mean nothing beside the times of another clock.
  if (options.resources && options.clock == nullptr) {
    core.sampler = std::make_shared<internal::Sampler>(
        core.account, core.device ? core.device->memory_reader()
                                  : [] { return std::optional<Device::MemoryUse>(); });
    core.reporter.Add(core.sampler, internal::Sampler::options());
  }
  if (stall_after || abort_after || (options.stalls && options.clock == nullptr)) {
    internal::CatchSignals();
    core.watchdog = std::make_shared<internal::Watchdog>(
        core.account, internal::StallRule(stall_after, abort_after));
    core.reporter.Add(core.watchdog, core.watchdog->options());
  }
}

}  // namespace

void SetDefaultDevice(std::shared_ptr<Device> (*make)()) { make_default_device = make; }

Run::Run(RunOptions options)  // NOLINT(performance-unnecessary-value-param): made in place
    : core_(MakeCore(options)),
      account_(*core_->account),
      compiles_(core_->account, FenceBeforeCompiles(core_)) {
  if (options.total_steps) SetTotalSteps(*options.total_steps);
  core_->reporter.Add(std::make_shared<internal::CompileLogger>(),
                      {.name = "the log of compiles",
                       .interval = std::chrono::milliseconds(500),
                       .timeout = std::chrono::seconds(1)});
  if (options.progress && account_.options().identity.rank == 0) {
    const auto progress = std::make_shared<internal::Progress>();
    core_->reporter.Add(progress, progress->options());
  }
  try {
    StartWatchers(options, *core_);
  } catch (...) {
    core_->Finish();
    throw;
  }
  internal::FinishAtExit(core_);
}

Run::~Run() {
  if (std::uncaught_exceptions() > core_->unwinding_at_start)
    core_->SetEnding({Outcome::kFailed, "an exception"});
  const bool was_open = !account_.finished();
  core_->Finish();
  if (was_open) core_->AwaitExitStatus();
  if (core_->open_parts > 0) new (std::nothrow) std::shared_ptr(core_);
}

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

PartScope Run::Part(std::string_view name) noexcept {
  if (!account_.IsOwner() && !account_.Recording()) return {};
  const internal::ScopeId id = core_->OpenPart(name);
  if (id != 0) core_->CountOpenParts(1);
  return {core_.get(), id};
}

CompileSpan Run::Compiling(std::string_view backend, bool background) noexcept {
  return compiles_.Begin(backend, background ? Blocking::kNo : Blocking::kYes);
}

void Run::Add(const Work& work) noexcept { account_.Add(work); }

void Run::Count(std::string_view unit, Amount amount) noexcept {
  account_.AddUnits(unit, amount.value);
}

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

std::vector<Finding> Run::Findings() const { return steptare::Findings(Snapshot()); }

void Run::Describe(std::string_view key, std::string_view value) noexcept {
  snapshots().Describe(key, value);
}

std::string Run::MetricsText() const { return steptare::MetricsText(Snapshot()); }

void Run::AddExporter(std::shared_ptr<Exporter> exporter, ExporterOptions options) {
  core_->reporter.Add(std::move(exporter), std::move(options));
  internal::CatchSignals();
}

void Run::Fail(std::string_view cause, std::string_view message) {
  core_->SetEnding({Outcome::kFailed, std::string(cause), std::string(message)});
}

Summary Run::Finish() {
  if (const auto error = std::current_exception(); error && error != core_->handled_at_start)
    core_->SetEnding(internal::EndingOf(error));
  core_->Finish();
  return Summary();
}

SnapshotSource Run::snapshots() const { return SnapshotSource(core_->account); }

}  // namespace steptare
