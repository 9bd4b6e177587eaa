// The causes that have a price. Each takes its seconds out of what the later ones can still charge.
#include <algorithm>
#include <cmath>

#include "account/snapshot/headline.h"
#include "base/text/format.h"
#include "base/text/wording.h"
#include "job/findings/rules.h"

namespace steptare::internal {
namespace {

// In seconds: less is no finding, whatever its share. What happens once has twice this floor.
constexpr double kFloor = 0.25;
constexpr std::int64_t kFewestRecompiles = 3;
constexpr double kShortestOptimizer = 0.002;
// Of the rest of the step: what any optimiser takes.
constexpr double kUsualOptimizer = 0.1;

double SecondsOf(const TimeByName& times, const std::string& name) {
  return times.contains(name) ? Seconds(times.at(name)) : 0;
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// By how much the steps have slowed from the first quarter to the last, and what that cost.
struct Slowing {
  double factor = 1;
  double seconds = 0;
};

Slowing SlowingOf(const PrefixTotals& prefix) {
  const std::vector<TrendMark>& marks = prefix.trend;
  if (marks.size() < 16 || marks.back().steps < 32) return {};
  std::vector<double> times;
  std::vector<double> works;
  for (std::size_t i = 1; i < marks.size(); ++i) {
    times.push_back(Seconds(marks[i].time - marks[i - 1].time));
    works.push_back(marks[i].work - marks[i - 1].work);
  }
  const auto quarter = std::ssize(times) / 4;
  const auto early = [&](const auto& all) { return Median({all.begin(), all.begin() + quarter}); };
  const auto late = [&](const auto& all) { return Median({all.end() - quarter, all.end()}); };
  const auto of_quarter = [&](int n) {
    return Median({times.begin() + n * quarter, times.begin() + (n + 1) * quarter});
  };
  double rise = of_quarter(1) - of_quarter(0);
  for (const int n : {2, 3}) rise = std::min(rise, of_quarter(n) - of_quarter(n - 1));
  // The first three stretches are centred 2.5 from the start, so steady growth has slowed them too.
  const double first = Median({times.begin(), times.begin() + 3});
  const double usual =
      first - std::clamp(2.5 * rise / static_cast<double>(quarter), 0.0, first / 2);
  if (usual <= 0 || early(times) <= 0) return {};
  // A step that has more work may take longer.
  const auto allowance = [&](double work) {
    return early(works) > 0 ? std::max(work / early(works), 1.0) : 1;
  };
  Slowing slowing{.factor = late(times) / early(times) / allowance(late(works))};
  for (std::size_t i = 0; i < times.size(); ++i)
    slowing.seconds += times[i] - usual * allowance(works[i]);
  const auto since = static_cast<double>(prefix.steps - marks.back().steps);
  slowing.seconds += (late(times) - usual * allowance(late(works))) * since /
                     static_cast<double>(std::max<std::int64_t>(marks[0].steps, 1));
  return slowing;
}

class Bill {
 public:
  Bill(const Snapshot& job, std::vector<Finding>& out) : job_(job), out_(out) {
    for (const PrefixTotals& prefix : job.prefixes) {
      in_phases_ += Seconds(prefix.gross - prefix.Nested());
      if (prefix.name == kNoPrefix) in_phases_ -= Seconds(prefix.Net());
    }
  }

  void ChargeAll() {
    const PrefixTotals* main = MainPrefix(job_);
    if (main == nullptr) return;
    ChargeTare();
    for (const PrefixTotals& prefix : job_.prefixes) {
      if (prefix.name == kNoPrefix) continue;
      const double left = ChargeNet(prefix, &prefix == main);
      if (!IsEvaluation(prefix) || IsEvaluation(*main)) continue;
      Charge("eval", prefix, left, 0.2,
             Format("{} took {}, in {}.", prefix.name, Share(left), Count(prefix.steps, "step")),
             "Evaluate less often, on fewer samples, or in larger batches.");
    }
  }

 private:
  std::string Share(double seconds) const {
    return Percent(seconds / Seconds(job_.wall)) + " of the wall time";
  }

  // Gives what it charged: nothing under the floor, or under `least` of the time in phases.
  double Charge(const char* code, const PrefixTotals& prefix, double seconds, double least,
                std::string text, std::string advice) {
    const double wall = Seconds(job_.wall);
    if (!(seconds >= kFloor && seconds >= least * in_phases_)) return 0;
    if (prefix.doubts.contains("runtime")) text += " The time of " + prefix.name + " is in doubt.";
    out_.push_back({code, prefix.name, seconds, wall / std::max(wall - seconds, wall / 1000),
                    std::move(text), std::move(advice)});
    return seconds;
  }

  // The sum over all prefixes, and the one that has most of it.
  template <typename Of>
  std::pair<double, const PrefixTotals*> Sum(Of of) const {
    Duration sum{};
    for (const PrefixTotals& prefix : job_.prefixes) sum += of(prefix);
    return {Seconds(sum), &*std::ranges::max_element(job_.prefixes, {}, of)};
  }

  void ChargeTare() {
    auto [compile, compiled] = Sum([](auto& of) { return of.time[Category::kCompile]; });
    const auto [again, recompiled] = Sum([](auto& of) { return of.recompile_time; });
    if (recompiled->recompiles >= kFewestRecompiles) {
      const std::string& reason = job_.recompile_reason;
      compile -=
          Charge("recompiles", *recompiled, std::min(again, compile), 0.05,
                 Format("Compiling held {} up {} after its first steps, for {}.{}",
                        recompiled->name, Count(recompiled->recompiles, "time"), Share(again),
                        reason.empty() ? "" : " The latest reason: " + ValidUtf8(reason, 320)),
                 RecompileAdvice(job_));
    }
    if (compile >= 2 * kFloor) {
      Charge("compile", *compiled, compile, 0.2, "Compiling took " + Share(compile) + ".",
             "Keep the compiler's cache between runs (TORCHINDUCTOR_CACHE_DIR, "
             "JAX_COMPILATION_CACHE_DIR), or do not compile a run this short.");
    }
    const auto [saving, saved] = Sum([](auto& of) { return of.time[Category::kCheckpoint]; });
    Charge("checkpoint", *saved, saving, 0.1,
           "Checkpoints held the loop up for " + Share(saving) + ".",
           "Save less often, or write in the background, as Steptare's Checkpointer does.");
  }

  // Takes the slow rank's cost out of `left`, where the lead has it: as a wait, or as its own.
  double ChargeLagging(const PrefixTotals& prefix, std::map<std::string, double>& left) {
    if (job_.world == nullptr || !job_.world->lagging) return 0;
    const LaggingRank& lagging = *job_.world->lagging;
    const std::string rank = "rank " + std::to_string(lagging.rank);
    const double cost =
        Charge("lagging_rank", prefix, std::min(Seconds(lagging.cost), Seconds(prefix.Net())), 0.1,
               Format("The others waited for {} for {}. It spends longer in {} than they do.", rank,
                      Share(Seconds(lagging.cost)), lagging.cause),
               lagging.cause == Name(Category::kDataWait)
                   ? "Look at the loader of " + rank + ": its shard, its disk and its workers."
                   : "Look at " + rank + ": its share of the work, its host and its device.");
    double& holder = left[lagging.is_lead ? lagging.cause : "communication"];
    holder = std::max(holder - cost, 0.0);
    return cost;
  }

  // Gives the net time that nothing has charged.
  double ChargeNet(const PrefixTotals& prefix, bool is_main) {
    const std::string& name = prefix.name;
    const double net = Seconds(prefix.Net());
    const double measured = Seconds(prefix.device_busy + prefix.device_idle);
    const bool on_device = prefix.device_busy > Duration::zero();
    // On a device the host's time matters only as far as the device waits for it.
    double idle = on_device ? net * Seconds(prefix.device_idle) / measured : net;
    std::map<std::string, double> left = {{"data_wait", Seconds(prefix.Starved())},
                                          {"gc", SecondsOf(prefix.parts, "gc")}};
    for (const char* part : {"communication", "optimizer"}) {
      left[part] = on_device ? net * SecondsOf(prefix.device_parts, part) / measured
                             : SecondsOf(prefix.parts, part);
    }
    double rest = net - (is_main ? ChargeLagging(prefix, left) : 0);
    const auto charge = [&](const char* code, double seconds, double least, std::string text,
                            std::string advice) {
      const double charged =
          Charge(code, prefix, std::min(seconds, rest), least, std::move(text), std::move(advice));
      rest -= charged;
      return charged;
    };

    const double warmup = Seconds(prefix.warmup);
    if (warmup >= 2 * kFloor) {
      const bool is_wait = SecondsOf(prefix.warmup_parts, "data_wait") > warmup / 2;
      charge(
          "warmup", warmup, 0.1,
          Format("The first steps of {} took about {} more than usual ones{}", name,
                 ShortTime(warmup), is_wait ? ", mostly in waiting for data." : "."),
          is_wait
              ? "Open the data lazily, or start the loader before the model is made."
              : "It is paid at each start: run longer, or look for lazy set-up in the first step.");
    }
    for (auto& [part, seconds] : left)
      seconds = std::max(seconds - SecondsOf(prefix.warmup_parts, part), 0.0);

    const double wait = left["data_wait"];
    idle -= charge("data_wait", wait, IsHandOver(job_, prefix, wait) ? 0.3 : 0.1,
                   Format("{} waited for data for {}.", name, Share(wait)),
                   DataWaitAdvice(job_, prefix, wait));
    const double gc = std::min(left["gc"], idle);
    idle -= charge(
        "gc", gc, 0.05, Format("Python's garbage collector held {} up for {}.", name, Share(gc)),
        "Call gc.freeze() once the model and data are made, and no gc.collect() in the loop.");
    charge(
        "communication", left["communication"], 0.15,
        Format("{} waited for collectives for {}.", name, Share(left["communication"])),
        job_.identity.world_size > 1
            ? "One rank cannot tell a slow link from a slow rank: see the job's findings."
            : "Synchronise less often (accumulate gradients under no_sync(), reduce metrics once "
              "in a while), or compress the gradients.");
    const double step =
        on_device ? net - Seconds(prefix.Starved()) : Seconds(prefix.time[Category::kStep]);
    const double optimizer = left["optimizer"];
    double compute = step - optimizer - left["gc"] - left["communication"];
    if (optimizer >= 0.4 * (optimizer + compute) &&
        optimizer >= kShortestOptimizer * static_cast<double>(prefix.steps)) {
      const double remains = IsUnfusedAdam(job_) ? optimizer / 3 : kUsualOptimizer * compute;
      charge("optimizer", optimizer - remains, 0.1,
             Format("The optimiser took {} of each step of {}.", Percent(optimizer / step), name),
             OptimizerAdvice(job_));
    }

    compute = std::clamp(compute - warmup, 0.0, std::max(rest, 0.0));
    const double delay = std::min(Seconds(prefix.cpu_delay) * rest / std::max(net, 1e-9), idle);
    const double delayed =
        charge("cpu_contention", delay, 0.2,
               Format("{} was ready to run and had no core for {}.", name, Share(delay)),
               ContentionAdvice(job_));
    idle -= delayed;
    compute -= delayed * compute / std::max(rest + delayed, 1e-9);
    if (const Slowing slowing = SlowingOf(prefix); slowing.factor >= 1.4) {
      compute -= charge("slowdown", std::min(slowing.seconds - delayed, compute), 0.1,
                        Format("The steps of {} take {} times as long in the last quarter of "
                               "the run as in the first.",
                               name, Fixed(slowing.factor, 1)),
                        "Look for what grows with each step (a list, a graph that is kept), then "
                        "for heat and for other jobs on the host.");
    }
    if (on_device) {
      compute -= charge(
          "device_idle", idle, 0.1,
          Format("The accelerator waited between the steps of {} for {}.", name, Share(idle)),
          "Read values such as loss.item() less often, log less, and use larger batches.");
    }
    const double real = prefix.work[WorkKind::kTokens];
    const double padded = prefix.work[WorkKind::kPaddedTokens];
    if (real > 0 && padded > real && !prefix.doubts.contains("tokens")) {
      const double model = SecondsOf(prefix.parts, "forward") + SecondsOf(prefix.parts, "backward");
      if (model > 0 && !on_device) compute = std::min(compute, model);
      charge(
          "padding", compute * (1 - real / padded), 0.1,
          Format("{} of the token positions in {} were padding.", Percent(1 - real / padded), name),
          "Pack the sequences, or group them by length and pad to the longest in each batch.");
    }
    return rest;
  }

  const Snapshot& job_;
  std::vector<Finding>& out_;
  double in_phases_ = 0;
};

}  // namespace

void AddPriced(const Snapshot& job, std::vector<Finding>& out) { Bill(job, out).ChargeAll(); }

}  // namespace steptare::internal
