// The self-test, and the fallback on libtorch's public hooks: its logger is told of each executor
// call just before the plan is looked up, a RecordFunction starts just after, and the gap between
// them is the compile.
#include "steptare/torchscript_watch.h"

#include <ATen/ops/ones.h>
#include <ATen/record_function.h>
#include <torch/csrc/jit/api/compilation_unit.h>
#include <torch/csrc/jit/frontend/resolver.h>
#include <torch/csrc/jit/runtime/logging.h>

#include <array>
#include <atomic>
#include <ctime>

#include "compile/listeners.h"
#include "steptare/logging.h"

namespace steptare {
namespace {

using internal::Watchers;
namespace logging = torch::jit::logging;

// A steady look-up takes under a tenth of this. It is processor time, so that a thread that was
// merely descheduled in the gap is not taken for a compile.
constexpr Duration kShortestCompile = std::chrono::milliseconds(2);

void CompileSomething() {
  torch::jit::CompilationUnit unit;
  unit.define(std::nullopt, "def probe(x):\n  return x + 1\n", torch::jit::nativeResolver(),
              nullptr);
  unit.get_function("probe")({at::ones({1})});
}

Duration ReadClock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec);
}

// A stack, since compiling runs other executors.
struct Lookups {
  struct Start {
    Duration wall;
    Duration processor;
  };
  std::array<Start, 16> starts;
  std::size_t depth = 0;
};
thread_local Lookups lookups;

Watchers& FallbackWatchers();

class LookupLogger final : public logging::LoggerBase {
 public:
  void addStatValue(const std::string& name, std::int64_t value) override {
    if (logging::LoggerBase* const forward = previous) forward->addStatValue(name, value);
    if (!listening || name != logging::runtime_counters::GRAPH_EXECUTOR_INVOCATIONS ||
        !at::isRecordFunctionEnabled()) {
      return;
    }
    // Only look-ups that threw can pile up this high.
    if (lookups.depth == lookups.starts.size()) lookups.depth = 0;
    lookups.starts[lookups.depth++] = {ReadClock(CLOCK_MONOTONIC),
                                       ReadClock(CLOCK_THREAD_CPUTIME_ID)};
  }

  std::atomic<logging::LoggerBase*> previous{nullptr};
  std::atomic<bool> listening{false};
  at::CallbackHandle callback = 0;
};

LookupLogger& Logger() {
  static auto* const logger = new LookupLogger;
  return *logger;
}

std::unique_ptr<at::ObserverContext> OnFunctionStart(const at::RecordFunction& /*function*/) {
  if (lookups.depth == 0) return nullptr;
  const Lookups::Start start = lookups.starts[--lookups.depth];
  if (Watchers::UnderTest(/*passes=*/true) ||
      ReadClock(CLOCK_THREAD_CPUTIME_ID) - start.processor < kShortestCompile) {
    return nullptr;
  }
  for (const auto& sink : FallbackWatchers().sinks()) {
    const Duration end = sink->Now();
    sink->Report(kTorchScriptBackend, end - (ReadClock(CLOCK_MONOTONIC) - start.wall), end);
  }
  return nullptr;
}

bool Install() {
  LookupLogger& logger = Logger();
  if (logger.previous == nullptr) logger.previous = logging::setLogger(&logger);
  logger.callback = at::addGlobalCallback(
      at::RecordFunctionCallback(OnFunctionStart).scopes({at::RecordScope::TORCHSCRIPT_FUNCTION}));
  logger.listening = true;
  return true;
}

void Uninstall() {
  LookupLogger& logger = Logger();
  logger.listening = false;
  at::removeCallback(logger.callback);
  // A logger set after ours may forward to it, so then ours stays in the chain.
  if (logging::getLogger() == &logger) logging::setLogger(logger.previous.exchange(nullptr));
}

Watchers& FallbackWatchers() {
  static auto* const watchers = new Watchers(Install, Uninstall);
  return *watchers;
}

}  // namespace

TorchScriptWatch::TorchScriptWatch(const CompileSink& sink, WatchOptions options) {
  if (options.patch && hooks_.emplace(sink, CompileSomething).exact()) return;
  fallback_ = std::make_shared<CompileSink>(sink);
  const bool sees = FallbackWatchers().Add(fallback_) && Watchers::SelfTest(CompileSomething);
  quality_ = sees ? Quality::kPartial : Quality::kOff;
  sink.SetQuality(kTorchScriptBackend, quality_);
  if (!sees) {
    FallbackWatchers().Remove(fallback_);
    sink.ReportError("TorchScript's compiles cannot be seen, and will count as training");
  } else if (hooks_) {
    Log(LogLevel::kWarning,
        "TorchScript's compiles will be seen only in part: " + hooks_->failure());
  }
}

TorchScriptWatch::~TorchScriptWatch() {
  if (fallback_ == nullptr) return;
  FallbackWatchers().Remove(fallback_);
  fallback_->EndWatch(kTorchScriptBackend);
}

}  // namespace steptare
