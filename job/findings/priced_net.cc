// The causes in a prefix's net time, in the order in which they are charged.
#include <algorithm>

#include "base/text/format.h"
#include "base/text/wording.h"
#include "job/findings/bill.h"
#include "job/findings/compiling.h"
#include "job/findings/rules.h"

namespace steptare::internal {
namespace {

constexpr double kShortestOptimizer = 0.002;
// Of the rest of the step: what any optimiser takes.
constexpr double kUsualOptimizer = 0.1;
// In each step. A tiny model's step is all Python, and that is no fault.
constexpr double kShortestHotCode = 0.001;

class NetBill {
 public:
  NetBill(Bill& bill, const PrefixTotals& prefix)
      : bill_(bill),
        job_(bill.job),
        prefix_(prefix),
        name_(prefix.name),
        net_(Seconds(prefix.Net())),
        on_device_(prefix.device_busy > Duration::zero()),
        rest_(net_),
        idle_(on_device_ ? OnDevice(Seconds(prefix.device_idle)) : net_),
        left_{{"data_wait", Seconds(prefix.Starved())}, {"gc", SecondsUnder(prefix.parts, "gc")}} {
    for (const char* part : {"communication", "optimizer"}) {
      left_[part] = on_device_ ? OnDevice(SecondsUnder(prefix.device_parts, part))
                               : SecondsUnder(prefix.parts, part);
    }
  }

  double ChargeAll(bool is_main) {
    if (is_main) Lagging();
    Warmup();
    const double uncompiled = Compiling(is_main);
    compute_ =
        (on_device_ ? net_ - Seconds(prefix_.Starved()) : Seconds(prefix_.time[Category::kStep])) -
        left_["optimizer"] - left_["gc"] - left_["communication"];
    Contention();
    DataWait();
    Collector();
    Communication();
    Optimizer();
    compute_ =
        std::clamp(compute_ - Seconds(prefix_.warmup) - uncompiled, 0.0, std::max(rest_, 0.0));
    Anomaly();
    Code(Slowdown());
    DeviceIdle();
    Padding();
    return rest_;
  }

 private:
  using Filter = Profile::Filter;

  // From the steps that the device has timed to all.
  double OnDevice(double seconds) const {
    return net_ * seconds / Seconds(prefix_.device_busy + prefix_.device_idle);
  }
  std::string Share(double seconds) const { return bill_.Share(seconds); }
  std::string Lessened(double price, double whole) const {
    if (price > 0.9 * whole) return "";
    return on_device_ ? " The cost counts only the time that this kept the device from training."
                      : " The cost leaves out what warm-up and other causes explain.";
  }
  Filter Own(const Filter& meant) const {
    return [=, this](const ChargedStack& stack) { return stack.prefix == name_ && meant(stack); };
  }
  Price Sampled(const Filter& meant) const { return bill_.profile.PriceOf(Own(meant)); }
  std::string Lines(const Filter& meant) const { return LinesOf(bill_.profile, Own(meant)); }
  double Charge(const char* code, double seconds, double least, std::string text,
                std::string advice) {
    const double charged = bill_.Charge(code, prefix_, std::min(seconds, rest_), least,
                                        std::move(text), std::move(advice));
    rest_ -= charged;
    return charged;
  }

  // The lead has the slow rank's cost as a wait, or as its own.
  void Lagging() {
    if (job_.world == nullptr || !job_.world->lagging) return;
    const LaggingRank& lagging = *job_.world->lagging;
    const std::string rank = "rank " + std::to_string(lagging.rank);
    const double cost =
        Charge("lagging_rank", Seconds(lagging.cost), 0.1,
               Format("The others waited for {} for {}. It spends longer in {} than they do{}.",
                      rank, Share(Seconds(lagging.cost)), lagging.cause,
                      lagging.line.empty() ? "" : ", most of all at " + lagging.line),
               lagging.cause == Name(Category::kDataWait)
                   ? "Look at the loader of " + rank + ": its shard, its disk and its workers."
                   : "Look at " + rank + ": its share of the work, its host and its device.");
    double& holder = left_[lagging.is_lead ? lagging.cause : "communication"];
    holder = std::max(holder - cost, 0.0);
    if (lagging.is_lead && lagging.cause != Name(Category::kDataWait)) charged_in_code_ += cost;
  }

  void Warmup() {
    const double warmup = Seconds(prefix_.warmup);
    const auto is_first = [](const ChargedStack& stack) { return stack.Has(kFirstStepMark); };
    double in_parts = 0;
    for (auto& [part, seconds] : left_) {
      in_parts += SecondsUnder(prefix_.warmup_parts, part);
      seconds = std::max(seconds - SecondsUnder(prefix_.warmup_parts, part), 0.0);
    }
    // Steps that ran eagerly for comparison are among the first, and hide what a usual one is.
    if (warmup < 2 * kFloor || prefix_.trial_steps > 0) return;
    const bool is_wait = SecondsUnder(prefix_.warmup_parts, "data_wait") > warmup / 2;
    const double in_first = Sampled(is_first).seconds;
    const double charged = Charge(
        "warmup", warmup, 0.1,
        Format("The first steps of {} took about {} more than usual ones{}{}", name_,
               ShortTime(warmup), is_wait ? ", mostly in waiting for data." : ".",
               in_first > warmup / 2 && in_first < 2 * warmup ? Lines(is_first) : ""),
        is_wait
            ? "Open the data lazily, or start the loader before the model is made."
            : "It is paid at each start: run longer, or look for lazy set-up in the first step.");
    charged_in_code_ += std::max(charged - std::max(in_first, in_parts), 0.0);
  }

  // Gives the net time that it charged.
  double Compiling(bool is_main) {
    const double before = rest_;
    Finding slower = is_main ? SlowerThanEager(job_, prefix_) : Finding();
    if (!slower.code.empty()) {
      const double compile =
          SumOver(job_, [](auto& of) { return of.time[Category::kCompile]; }).first;
      const double steps = std::min(slower.seconds, rest_);
      slower.text += Format(" The steps lost {}, and compiling took {}.", ShortTime(steps),
                            ShortTime(compile));
      if (bill_.Charge("slower_than_eager", prefix_, steps + compile, 0.02, slower.text,
                       slower.advice) > 0)
        rest_ -= steps;
    } else if (const Finding limit = RecompileLimit(job_, prefix_); !limit.code.empty()) {
      Charge("recompile_limit", limit.seconds, 0.02, limit.text, limit.advice);
    }
    charged_in_code_ += before - rest_;
    return before - rest_;
  }

  // It lies within the times of all that computes, so it comes off those first.
  void Contention() {
    const double delay = std::min(Seconds(prefix_.cpu_delay) * rest_ / std::max(net_, 1e-9), idle_);
    const double delayed =
        Charge("cpu_contention", delay, 0.2,
               Format("{} waited for a free CPU core for {}.", name_, Share(delay)),
               ContentionAdvice(job_));
    const double loading =
        Sampled([](const ChargedStack& stack) {
          return stack.IsIn(Category::kDataWait) && Computes(stack) && !stack.Has(kWorkerMark);
        }).seconds;
    const double asleep = Sampled([](const ChargedStack& stack) {
                            return stack.IsIn(Category::kStep) && stack.Has(kWaitMark) &&
                                   stack.slot.part != "communication";
                          }).seconds;
    const double running = compute_ - asleep + left_["optimizer"] + left_["gc"] + loading;
    delayed_share_ = std::min(delayed / std::max(running, 1e-9), 1.0);
    idle_ -= delayed;
    compute_ -= delayed_share_ * (compute_ - asleep);
    left_["data_wait"] = std::max(left_["data_wait"] - delayed_share_ * loading, 0.0);
    for (const char* part : {"optimizer", "gc"}) left_[part] *= 1 - delayed_share_;
  }

  void DataWait() {
    const auto waits = [](const ChargedStack& stack) {
      return stack.IsIn(Category::kDataWait) && !stack.Has(kFirstStepMark) && !stack.Has(kGilMark);
    };
    // No loader's setting mends a wait for the GIL. It is charged to the code that holds it.
    const Price for_gil = Sampled([](const ChargedStack& stack) {
      return stack.IsIn(Category::kDataWait) && stack.Has(kGilMark);
    });
    const Price all = Sampled(waits);
    const auto share = [&](const Filter& meant) {
      const Price some = Sampled([&](auto& stack) { return waits(stack) && meant(stack); });
      return all.samples < kFewestForFinding ? std::nullopt
                                             : std::optional(some.seconds / all.seconds);
    };
    const Loading loading{
        .waited = std::max(left_["data_wait"] - for_gil.seconds, 0.0),
        .computing = share(Computes),
        .in_workers = share([](const ChargedStack& stack) { return stack.Has(kWorkerMark); })};
    const double whole = Seconds(prefix_.time[Category::kDataWait]);
    const bool is_hand_over = IsHandOver(job_, prefix_, loading);
    idle_ -= Charge(
        "data_wait", loading.waited, is_hand_over ? 0.3 : 0.1,
        Format("{} waited for data for {}{}.{}{}", name_, Share(whole),
               WaitsAtEachPass(prefix_)
                   ? Format(", mostly for the first batch of each of its {} passes over the loader",
                            Count(prefix_.passes))
                   : "",
               is_hand_over ? "" : Lines(waits), Lessened(loading.waited, whole)),
        DataWaitAdvice(job_, prefix_, loading));
  }

  void Collector() {
    const double gc = std::min(left_["gc"], idle_);
    idle_ -=
        Charge("gc", gc, 0.05,
               Format("Python's garbage collector held {} up for {}.{}", name_, Share(gc),
                      Lines([](const ChargedStack& stack) { return stack.slot.part == "gc"; })),
               CollectorAdvice(job_));
  }

  void Communication() {
    const double waited = left_["communication"];
    const std::int64_t reductions = ReductionsPerStep(prefix_);
    Charge("communication", waited, 0.15,
           Format("{} waited for collectives for {}.{}{}", name_, Share(waited),
                  reductions > 1 ? Format(" Each step reduces the gradients {} times.", reductions)
                                 : "",
                  Lines([](auto& stack) { return stack.slot.part == "communication"; })),
           CommunicationAdvice(job_, prefix_));
  }

  void Optimizer() {
    const double optimizer = left_["optimizer"];
    if (optimizer < 0.4 * (optimizer + compute_) ||
        optimizer < kShortestOptimizer * static_cast<double>(prefix_.steps))
      return;
    const double step = optimizer + compute_ + left_["gc"] + left_["communication"];
    const double remains = IsUnfusedAdam(job_) ? optimizer / 3 : kUsualOptimizer * compute_;
    has_optimizer_ = Charge("optimizer", optimizer - remains, 0.1,
                            Format("The optimiser took {} of each step of {}.",
                                   Percent(optimizer / step), name_),
                            OptimizerAdvice(job_)) > 0;
  }

  // The samples show the stack traces that it takes in forward, and not its checks in backward.
  void Anomaly() {
    const Price price = Sampled([](const ChargedStack& stack) { return stack.Has(kAnomalyMark); });
    if (price.samples < kFewestForFinding) return;
    const double seconds = price.seconds * (1 - delayed_share_);
    const auto [text, advice] = SettingWords("anomaly");
    compute_ -= Charge("setting", seconds, 0.05,
                       Format("{} The stack traces alone took {}.", text, Share(seconds)), advice);
  }

  double Slowdown() {
    if (prefix_.trial_steps > 0) return 0;
    const Slowing slowing = SlowingOf(prefix_);
    if (slowing.factor < 1.4) return 0;
    const double charged =
        Charge("slowdown", std::min(slowing.seconds * (1 - delayed_share_), compute_), 0.1,
               Format("The steps of {} take {} times as long in the last quarter of the run as in "
                      "the first.",
                      name_, Fixed(slowing.factor, 1)),
               "Look for something that grows with each step, such as a list or an autograd graph "
               "that is kept; `steptare lines` shows the costliest code. Then check for "
               "overheating, and for other jobs on the host.");
    compute_ -= charged;
    return charged;
  }

  // On a device, the host's time counts only as far as the device had none of the model's work.
  void Code(double slowdown) {
    double taken = charged_in_code_ + slowdown;
    double room = !on_device_ ? net_
                              : idle_ + OnDevice(SecondsUnder(prefix_.device_parts, "rest") +
                                                 SecondsUnder(prefix_.device_parts, "inference"));
    const auto charge = [&](const HotCode& hot, double least) {
      if (hot.samples < kFewestForFinding ||
          hot.seconds < kShortestHotCode * static_cast<double>(prefix_.steps))
        return false;
      const double own = hot.seconds - delayed_share_ * hot.running;
      // Code that is far costlier than what was charged is not just its cause, and has its share.
      const double again = own < 1.5 * taken ? std::min(own, taken) : taken * own / net_;
      const double seconds = std::min(own - again, room);
      const double charged =
          Charge("hot_code", seconds, least,
                 Format("{} spent {} (± {}) {}{}{}", name_, Share(hot.seconds),
                        Fixed(100 * hot.error / bill_.in_phases, 1), hot.where,
                        SetupOf(job_, "jax").empty() || prefix_.parts.contains("forward")
                            ? ""
                            : " JAX may compute meanwhile, so the gain may be less.",
                        Lessened(seconds, hot.seconds)),
                 hot.advice);
      taken -= again;
      room -= charged;
      idle_ -= std::min(charged, idle_);
      compute_ = std::max(compute_ - charged, 0.0);
      return charged > 0 || seconds < own;
    };
    std::vector<HotCode> lesser;
    for (const HotCode& hot : HotCodeOf(bill_.profile, prefix_, {on_device_, !has_optimizer_})) {
      if (!charge(hot, hot.is_inference ? 0.25 : 0.15)) lesser.push_back(hot);
    }
    if (lesser.size() > 1) charge(Together(lesser), 0.3);
  }

  void DeviceIdle() {
    if (!on_device_) return;
    const std::vector<CostlyLine> lines = bill_.profile.Lines(Own([](const ChargedStack& stack) {
      return (stack.slot.part == kRestPart || stack.IsIn(Category::kOther)) &&
             !stack.Has(kFirstStepMark);
    }));
    compute_ -= Charge(
        "device_idle", idle_, 0.1,
        Format("The accelerator waited between the steps of {} for {}.{}", name_, Share(idle_),
               lines.empty() ? ""
                             : Format(" Outside the model, the host spends most time at {}.",
                                      LineText(lines.front().at))),
        "Read values such as loss.item() less often, log less, and use larger batches.");
  }

  void Padding() {
    const double real = prefix_.work[WorkKind::kTokens];
    const double padded = prefix_.work[WorkKind::kPaddedTokens];
    if (real <= 0 || padded <= real || prefix_.doubts.contains("tokens")) return;
    const double model =
        SecondsUnder(prefix_.parts, "forward") + SecondsUnder(prefix_.parts, "backward");
    Charge(
        "padding",
        (model > 0 && !on_device_ ? std::min(compute_, model) : compute_) * (1 - real / padded),
        0.1,
        Format("{} of the token positions in {} were padding.", Percent(1 - real / padded), name_),
        "Pack the sequences, or group them by length and pad to the longest in each batch.");
  }

  Bill& bill_;
  const Snapshot& job_;
  const PrefixTotals& prefix_;
  const std::string& name_;
  const double net_;
  const bool on_device_;
  // What can still be charged: of all, of the time in which no device works, of some parts, and of
  // the step's own work.
  double rest_;
  double idle_;
  std::map<std::string, double> left_;
  double compute_ = 0;
  double delayed_share_ = 0;    // Of the time in which the thread wanted a core.
  double charged_in_code_ = 0;  // What earlier causes have charged, and samples would show again.
  bool has_optimizer_ = false;
};

}  // namespace

double ChargeNet(Bill& bill, const PrefixTotals& prefix, bool is_main) {
  return NetBill(bill, prefix).ChargeAll(is_main);
}

}  // namespace steptare::internal
