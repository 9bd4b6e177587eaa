#include "job/findings/compiling.h"

#include "account/snapshot/headline.h"
#include "base/text/format.h"
#include "base/text/wording.h"
#include "job/findings/rules.h"

namespace steptare::internal {
namespace {

// Where no reason shows them to be recompiles.
constexpr std::int64_t kFewestRecompiles = 3;
constexpr std::size_t kNamedBreaks = 3;

// The function that is first by `of`, if that is above zero.
template <typename Of>
const CompiledFunction* FunctionWithMost(const Snapshot& job, Of of) {
  const auto most = std::ranges::max_element(job.compiled_functions, {}, of);
  return most != job.compiled_functions.end() && of(*most) > Duration() ? &*most : nullptr;
}

bool IsBackward(const CompiledFunction& function) { return function.name.starts_with("backward"); }

const CompiledFunction* MostRecompiled(const Snapshot& job) {
  return FunctionWithMost(job, [](auto& of) { return IsBackward(of) ? Duration() : of.again; });
}

std::string StopRecompiling(const Snapshot& job, std::string_view reason) {
  const auto says = [&](const char* word) { return reason.find(word) != reason.npos; };
  const bool is_jax = HasCompiled(job, "jax") && !HasCompiled(job, "torch_compile");
  if (reason.empty()) return "Keep shapes and Python values the same from step to step.";
  if (says("made anew")) return "Make the function and jit it once, outside the loop.";
  if (says("dimension") || says("size mismatch") || says("stride") || says(".size()") ||
      says("shape")) {
    return is_jax ? "Pad the inputs to a few fixed sizes, and drop or pad a short last batch."
                  : "The inputs' shapes change: pad to a few fixed sizes, or compile with "
                    "dynamic=True or torch._dynamo.mark_dynamic.";
  }
  if (says("its type") || says("requires_grad") || says("its device") || says("global setting"))
    return "Keep that the same from the first step on.";
  return is_jax ? "A static argument must stay the same: pass what changes as an array."
                : "The guard is on a Python value that changes: pass it as a tensor, or keep it "
                  "out of the compiled function.";
}

bool IsSlower(const PrefixTotals& prefix) {
  return prefix.against_eager && prefix.against_eager->high < 1;
}

std::string StagesText(const Snapshot& job) {
  const Duration all = CompiledFunction{.stages = job.compile_stages}.Time();
  std::string text;
  std::multimap<Duration, std::string, std::greater<>> longest;
  for (const auto& [stage, time] : job.compile_stages) longest.emplace(time, stage);
  for (const auto& [time, stage] : longest) {
    if (time > all / 10 && stage != kOtherStage)
      text += Format("{}{} {}", text.empty() ? " By stage: " : ", ", stage, ShortTime(time));
  }
  return text.empty() ? text : text + ".";
}

// Words for the text and for the advice, where one block is compiled many times over.
std::pair<std::string, std::string> Repetition(const Snapshot& job, double compile) {
  const auto matters = [&](Duration time) { return Seconds(time) > compile / 5; };
  const CompiledFunction* whole =
      FunctionWithMost(job, [](auto& of) { return of.copies > 0 ? of.Time() : Duration(); });
  if (whole != nullptr && matters(2 * whole->Time())) {
    return {Format(" The graph of {} holds {} equal copies of {}.", whole->name, whole->copies,
                   whole->block),
            Format("Compile {} once: call .compile() on each of those blocks in place of the whole "
                   "model, and they share one graph. ",
                   whole->block)};
  }
  const CompiledFunction* again = MostRecompiled(job);
  const bool is_at_start = SumOver(job, [](auto& of) { return of.recompile_time; }).first == 0;
  if (again == nullptr || again->compiles < 3 || !is_at_start || !matters(2 * again->again))
    return {};
  return {Format(" {} was compiled {} times, last because {}.", again->name, again->compiles,
                 again->reason),
          "Blocks that are alike in their shapes and Python values share one graph, and are "
          "compiled once. "};
}

std::string CacheAdvice(const Snapshot& job, double compile) {
  if (job.compile_cache_misses == 0 && job.compile_cache_hits > 0)
    return "The cache was warm. The remaining time is paid at each start: run longer, or compile "
           "less.";
  const double building = SecondsUnder(job.compile_stages, "building kernels");
  if (job.compile_cache_misses == 0 && building <= compile / 4)
    return "It is paid at each start: run longer, or do not compile a run this short.";
  if (!SetupOf(job, "compile_cache").empty())
    return "The cache lacked these graphs, and keeps them for the next start.";
  return job.compile_cache_misses > 0
             ? "The next start on this host finds them in the local cache. To keep that for other "
               "hosts too, give --compile-cache DIR."
             : "Keep the compiled code for the next start with --compile-cache DIR.";
}

void ChargeFirstCompiles(Bill& bill, const PrefixTotals& prefix, double compile) {
  const Snapshot& job = bill.job;
  const PrefixTotals& main = *MainPrefix(job);
  const auto [repeated, once] = Repetition(job, compile);
  std::string text =
      Format("Compiling took {}.{}{}", bill.Share(compile), StagesText(job), repeated);
  if (job.compile_cache_hits > 0) {
    text += Format(" {} of {} came from the cache.", Count(job.compile_cache_hits),
                   Count(job.compile_cache_hits + job.compile_cache_misses, "graph"));
  }
  if (main.against_eager) text += " " + ComparisonText(job, main);
  const bool is_open = !main.against_eager && HasCompiled(job, "torch_compile");
  bill.Charge("compile", prefix, compile, 0.2, text,
              once + CacheAdvice(job, compile) +
                  (is_open ? " --against-eager measures whether compiling pays." : ""));
}

}  // namespace

void ChargeCompiles(Bill& bill) {
  const Snapshot& job = bill.job;
  // Then all of it is for nothing, and is in the price of `slower_than_eager`.
  if (IsSlower(*MainPrefix(job))) return;
  auto [compile, compiled] = SumOver(job, [](auto& of) { return of.time[Category::kCompile]; });
  const auto [again, recompiled] = SumOver(job, [](auto& of) { return of.recompile_time; });
  const CompiledFunction* function = MostRecompiled(job);
  const double missed = std::min(Seconds(job.cache_miss_time), compile - again);
  if (recompiled->recompiles >= kFewestRecompiles || function != nullptr) {
    const std::string reason =
        ValidUtf8(function != nullptr ? Format("{}: {}", function->name, function->reason)
                                      : job.recompile_reason,
                  400);
    compile -= bill.Charge(
        "recompiles", *recompiled, std::min(again, compile), 0.05,
        Format("Compiling interrupted {} {} after its first step, for {}.{}", recompiled->name,
               Count(recompiled->recompiles, "time"), bill.Share(again),
               reason.empty() ? "" : " The latest reason: " + reason),
        StopRecompiling(job, function != nullptr ? function->reason : reason));
  }
  compile -= bill.Charge(
      "cache_miss", *compiled, missed, 0.05,
      Format("The compiler could not use what was in its cache, which cost {}. What differs: {}.",
             bill.Share(missed), job.cache_miss_reason),
      job.cache_miss_reason.find("kernels") != std::string::npos
          ? "--compile-cache DIR keeps the kernels and their headers too."
          : "Keep that the same from one start to the next. If the change was meant, this is paid "
            "once.");
  if (compile >= 2 * kFloor) ChargeFirstCompiles(bill, *compiled, compile);
}

Finding RecompileLimit(const Snapshot& job, const PrefixTotals& prefix) {
  if (!job.recompile_limit_reached) return {};
  const CompiledFunction* function = FunctionWithMost(
      job, [](auto& of) { return of.at_limit ? of.Time() + Duration(1) : Duration(); });
  const std::string reason = function != nullptr ? ValidUtf8(function->reason, 400) : "";
  Finding found{
      .code = "recompile_limit",
      .prefix = prefix.name,
      .text =
          Format("{} reached the recompile limit of torch.compile, so new cases of it run eagerly.",
                 function != nullptr ? function->name : "A function"),
      .advice = StopRecompiling(job, reason) +
                " If there are only a few more cases, raise torch._dynamo.config.recompile_limit."};
  if (prefix.eager_steps > 0) {
    const auto steps = static_cast<double>(prefix.eager_steps);
    const double eager = Seconds(prefix.eager_time) / steps;
    found.text += Format(" {} of {} of {} had one", Count(prefix.eager_steps),
                         Count(prefix.steps, "step"), prefix.name);
    if (prefix.compiled_steps > 0) {
      const double compiled =
          Seconds(prefix.compiled_time) / static_cast<double>(prefix.compiled_steps);
      found.text += Format(", and took {} each, against {} when compiled", ShortTime(eager),
                           ShortTime(compiled));
      found.seconds = std::max(steps * (eager - compiled), 0.0);
    }
    found.text += '.';
  }
  if (!reason.empty()) found.text += " The last reason: " + reason;
  return found;
}

std::string ComparisonText(const Snapshot& job, const PrefixTotals& prefix) {
  if (!prefix.against_eager) return "";
  const auto& [speedup, low, high, step] = *prefix.against_eager;
  const std::optional<double> even = job.BreakEvenSteps(prefix);
  return Format("Compiled steps are {} times as fast as eager ones ({} to {}){}.",
                Fixed(speedup, 2), Fixed(low, 2), Fixed(high, 2),
                even ? Format(", so compiling pays back at step {}", Count(std::llround(*even)))
                : high < 1 ? ", so compiling never pays back"
                           : ", which is no clear difference");
}

Finding SlowerThanEager(const Snapshot& job, const PrefixTotals& prefix) {
  if (!prefix.against_eager || !IsSlower(prefix)) return {};
  const auto steps = static_cast<double>(prefix.steps - prefix.trial_steps);
  return {.code = "slower_than_eager",
          .prefix = prefix.name,
          .seconds = std::max(steps, 0.0) * Seconds(prefix.against_eager->compiled_step) *
                     (1 - prefix.against_eager->speedup),
          .text = ComparisonText(job, prefix),
          .advice = job.graph_break_count > 0
                        ? "Do not compile this model, or fix its graph breaks and measure again."
                        : "Do not compile this model, or measure again with larger batches."};
}

void AddUnpricedCompiling(const Snapshot& job, std::vector<Finding>& out) {
  if (job.prefixes.empty()) return;
  const PrefixTotals* main = MainPrefix(job);
  const PrefixTotals* eager =
      &*std::ranges::max_element(job.prefixes, {}, &PrefixTotals::eager_steps);
  if (main == nullptr) main = eager;
  for (Finding found : {RecompileLimit(job, eager->eager_steps > 0 ? *eager : *main),
                        SlowerThanEager(job, *main)}) {
    found.seconds = 0;
    if (!found.code.empty() && std::ranges::count(out, found.code, &Finding::code) == 0)
      out.push_back(std::move(found));
  }
  if (job.graph_breaks.empty()) return;
  std::string text =
      Format("torch.compile had to split its graphs at {}.", Count(job.graph_break_count, "place"));
  for (const GraphBreak& each :
       std::span(job.graph_breaks).first(std::min(job.graph_breaks.size(), kNamedBreaks)))
    text += Format(" At {}: {}.", each.where, each.reason);
  out.push_back({.code = "graph_breaks",
                 .prefix = main->name,
                 .text = text,
                 .advice =
                     "Nothing is fused across a break. Move prints, .item() and branches on a "
                     "tensor's value out of the compiled code; fullgraph=True makes a break "
                     "an error."});
}

}  // namespace steptare::internal
