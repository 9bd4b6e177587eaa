// Everything here leans on libtorch's private interface. A changed argument list changes a mangled
// name, so a libtorch that differs has no such symbol and is left alone.
#include "steptare/torchscript_hooks.h"

#include <array>
#include <atomic>
#include <optional>
#include <utility>

#include "compile/got_patch.h"
#include "compile/listeners.h"

namespace steptare {
namespace {

using internal::Watchers;

constexpr const char* kLibrary = "libtorch_cpu";

Watchers& AllWatchers();

// With graph optimisation off nothing is compiled, although an executor then asks for its plan on
// every call. libtorch also switches it off for the small functions that it runs to load a model.
std::atomic<bool (*)()> optimizes;

// A profiling run notes the type of each tensor, in thousands of short calls between the operators.
// Their sum is booked as an extension of the compile that made the run's plan.
class Profiling {
 public:
  void After(const Watchers::Sinks& sinks) {
    debts_.clear();
    for (const auto& sink : sinks) debts_.push_back({sink, sink->Now()});
  }

  template <typename Note>
  std::shared_ptr<void> Time(Note note) {
    for (Debt& debt : debts_) {
      if (const auto sink = debt.sink.lock()) debt.time -= sink->Now();
    }
    std::shared_ptr<void> type = note();
    for (Debt& debt : debts_) {
      if (const auto sink = debt.sink.lock()) debt.time += sink->Now();
    }
    return type;
  }

  void Book(Duration least) {
    for (Debt& debt : debts_) {
      const auto sink = debt.time >= least ? debt.sink.lock() : nullptr;
      if (sink == nullptr) continue;
      // `from` was read inside the compile, so this overlaps it, and counts as no new one.
      const Duration start = debt.from - Duration(1);
      debt.from += std::exchange(debt.time, {});
      sink->Report(kTorchScriptBackend, start, debt.from);
    }
  }

 private:
  struct Debt {
    std::weak_ptr<const CompileSink> sink;
    Duration from{};
    Duration time{};
  };
  std::vector<Debt> debts_;
};
thread_local Profiling profiling;

// Books the outermost hooked call of a thread as a compile.
class Compiling {
 public:
  explicit Compiling(bool is_plan) noexcept {
    if (depth++ > 0 || Watchers::UnderTest(is_plan) || !optimizes.load()()) return;
    try {
      sinks_ = AllWatchers().sinks();
      for (const auto& sink : sinks_) spans_.push_back(sink->Begin(kTorchScriptBackend));
    } catch (const std::bad_alloc&) {
      // Ignored: the compile goes on unbooked, and will meet the lack of memory itself.
    }
  }
  ~Compiling() {
    if (--depth > 0) return;
    try {
      profiling.After(sinks_);
    } catch (const std::bad_alloc&) {
      // Ignored: the profiling goes unbooked.
    }
  }

  static inline thread_local int depth = 0;

 private:
  Watchers::Sinks sinks_;
  std::vector<CompileSpan> spans_;
};

// Loading a model optimises graphs too, and that is no compile. So the time counts only if an
// executor is made of the graph next.
class OptimizedLast {
 public:
  template <typename Optimize>
  std::shared_ptr<void> Time(Optimize optimize) {
    std::vector<Span> spans;
    for (const auto& sink : AllWatchers().sinks()) spans.push_back({sink, sink->Now()});
    std::shared_ptr<void> graph = optimize();
    for (Span& span : spans) {
      if (const auto sink = span.sink.lock()) span.end = sink->Now();
    }
    spans_ = std::move(spans);
    graph_ = graph.get();
    return graph;
  }

  // `graph` points to a std::shared_ptr<Graph>.
  void ReportIf(const void* graph) {
    if (Compiling::depth > 0 || Watchers::UnderTest(/*passes=*/false)) return;
    const void* const optimized = std::exchange(graph_, nullptr);
    if (optimized != static_cast<const std::shared_ptr<void>*>(graph)->get()) return;
    for (const Span& span : spans_) {
      if (const auto sink = span.sink.lock())
        sink->Report(kTorchScriptBackend, span.start, span.end);
    }
  }

 private:
  struct Span {
    std::weak_ptr<const CompileSink> sink;
    Duration start{};
    Duration end{};
  };
  std::vector<Span> spans_;
  const void* graph_ = nullptr;
};
thread_local OptimizedLast optimized_last;

// The function of libtorch that a wrapper stands in for.
template <auto Wrapper>
std::atomic<decltype(Wrapper)> real;

// The wrappers take what the originals take, with opaque pointers for libtorch's types. A string
// passed by value arrives as a pointer, and the caller destroys it.
const void* Plan(void* executor, void* stack, std::optional<std::size_t> depth) {
  const Compiling compiling(/*is_plan=*/true);
  return real<Plan>.load()(executor, stack, depth);
}

std::shared_ptr<void> OptimizedGraph(const void* function) {
  const auto optimize = [&] { return real<OptimizedGraph>.load()(function); };
  const bool timed = Compiling::depth == 0 && optimizes.load()();
  return timed ? optimized_last.Time(optimize) : optimize();
}

void Construct(void* executor, const void* graph, void* name) {
  optimized_last.ReportIf(graph);
  const Compiling compiling(/*is_plan=*/false);
  real<Construct>.load()(executor, graph, name);
}

void ConstructWithMode(void* executor, const void* graph, void* name, int mode) {
  optimized_last.ReportIf(graph);
  const Compiling compiling(/*is_plan=*/false);
  real<ConstructWithMode>.load()(executor, graph, name, mode);
}

std::shared_ptr<void> NoteType(const void* tensor) {
  const auto note = [&] { return real<NoteType>.load()(tensor); };
  if (Compiling::depth > 0) return note();
  std::shared_ptr<void> type = profiling.Time(note);
  profiling.Book(std::chrono::microseconds(100));
  return type;
}

template <auto Wrapper>
internal::Redirect Find(const char* symbol) {
  void* const original = internal::FindLoadedSymbol(kLibrary, symbol);
  if (original != nullptr) real<Wrapper> = reinterpret_cast<decltype(Wrapper)>(original);
  return {symbol, original, reinterpret_cast<void*>(Wrapper)};
}

#define STEPTARE_CONSTRUCTOR                                     \
  "_ZN5torch3jit13GraphExecutorC1ERKSt10shared_ptrINS0_5GraphEE" \
  "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"

std::array<internal::Redirect, 4> FindAll() {
  return {Find<Plan>("_ZN5torch3jit26ProfilingGraphExecutorImpl19getOptimizedPlanForERSt6vector"
                     "IN3c106IValueESaIS4_EESt8optionalImE"),
          Find<OptimizedGraph>("_ZNK5torch3jit13GraphFunction15optimized_graphEv"),
          Find<Construct>(STEPTARE_CONSTRUCTOR),
          Find<ConstructWithMode>(STEPTARE_CONSTRUCTOR "NS0_21ExecutorExecutionModeE")};
}

// A libtorch without it is still seen exactly, but for its profiling.
std::array<internal::Redirect, 1> FindProfiling() {
  return {Find<NoteType>("_ZN5torch3jit35tensorTypeInCurrentExecutionContextERKN2at6TensorE")};
}

void Uninstall() {
  internal::Restore(FindAll());
  internal::Restore(FindProfiling());
}

bool Install() {
  void* const flag =
      internal::FindLoadedSymbol(kLibrary, "_ZN5torch3jit24getGraphExecutorOptimizeEv");
  if (flag == nullptr) return false;
  optimizes = reinterpret_cast<bool (*)()>(flag);
  const auto redirects = FindAll();
  for (const internal::Redirect& redirect : redirects) {
    if (redirect.original == nullptr) return false;
  }
  if (const auto noting = FindProfiling(); noting[0].original != nullptr) internal::Patch(noting);
  if (internal::Patch(redirects)) return true;
  Uninstall();
  return false;
}

Watchers& AllWatchers() {
  static auto* const watchers = new Watchers(Install, Uninstall);
  return *watchers;
}

}  // namespace

TorchScriptHooks::TorchScriptHooks(CompileSink sink, const std::function<void()>& self_test)
    : sink_(std::make_shared<CompileSink>(std::move(sink))) {
  if (!AllWatchers().Add(sink_)) {
    failure_ =
        "libtorch is not loaded, is of a version that Steptare cannot hook, or may not be patched "
        "on this host";
  } else if (!Watchers::SelfTest(self_test)) {
    failure_ =
        "a test compile went unseen, as it does when TorchScript's profiling executor is off";
    AllWatchers().Remove(sink_);
  }
  sink_->SetQuality(kTorchScriptBackend, exact() ? Quality::kExact : Quality::kOff);
}

TorchScriptHooks::~TorchScriptHooks() {
  if (!exact()) return;
  AllWatchers().Remove(sink_);
  sink_->EndWatch(kTorchScriptBackend);
}

}  // namespace steptare
