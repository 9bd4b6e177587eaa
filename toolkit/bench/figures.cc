#include "toolkit/bench/figures.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/text/format.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kBlocks = 20;

std::vector<Duration> Sorted(std::span<const Duration> times) {
  std::vector<Duration> sorted(times.begin(), times.end());
  std::ranges::sort(sorted);
  return sorted;
}

// Linear between the two nearest values, as NumPy's default.
Duration Quantile(const std::vector<Duration>& sorted, double share) {
  const double position = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  const Duration gap = sorted[std::min(below + 1, sorted.size() - 1)] - sorted[below];
  return sorted[below] + std::chrono::round<Duration>(gap * (position - std::floor(position)));
}

// Neighbouring steps share the machine's state, so an interval that took them as independent would
// be far too narrow. This is the sign-test interval over the medians of consecutive blocks.
std::optional<StepQuantiles::Interval> MedianInterval(std::span<const Duration> steps) {
  const std::size_t blocks = std::min(steps.size(), kBlocks);
  std::vector<Duration> medians;
  for (std::size_t i = 0; i < blocks; ++i) {
    const std::size_t begin = i * steps.size() / blocks;
    const std::size_t end = (i + 1) * steps.size() / blocks;
    medians.push_back(Quantile(Sorted(steps.subspan(begin, end - begin)), 0.5));
  }
  std::ranges::sort(medians);
  std::optional<StepQuantiles::Interval> interval;
  // The chance that exactly, and that at most, `outside` blocks fall below the true median.
  double exactly = std::ldexp(1.0, -static_cast<int>(blocks));
  double at_most = exactly;
  for (std::size_t outside = 0; at_most <= 0.025; ++outside) {
    interval = {medians[outside], medians[blocks - 1 - outside]};
    exactly *= static_cast<double>(blocks - outside) / static_cast<double>(outside + 1);
    at_most += exactly;
  }
  return interval;
}

std::string_view DetectorOf(BenchMode mode) {
  if (mode == BenchMode::kCompile) return "torch_compile";
  return mode == BenchMode::kTorchScript ? "torchscript" : "";
}

std::optional<Duration> SlowestCompile(const std::vector<RankResult>& ranks, BenchMode mode) {
  std::optional<Duration> slowest;
  for (const RankResult& rank : ranks) {
    const auto detector = rank.detectors.find(std::string(DetectorOf(mode)));
    if (detector != rank.detectors.end() && detector->second == Quality::kOff) return std::nullopt;
    slowest = std::max(slowest.value_or(Duration::zero()), rank.compile);
  }
  return slowest;
}

void AddWarnings(const RankResult& rank, BenchResult& result) {
  const auto warn = [&](const std::string& text) {
    if (std::ranges::count(result.warnings, text) == 0) result.warnings.push_back(text);
  };
  for (const std::string& text : rank.setup.warnings) warn(text);
  for (const auto& [backend, quality] : rank.detectors) {
    if (quality == Quality::kExact || backend != DetectorOf(result.bench_case.mode)) continue;
    warn(Format("the {} detector is {}, so compiles may be counted as steps", backend,
                Name(quality)));
  }
  if (!rank.settled) {
    warn(Format("the model was still compiling when warm-up gave up, after {} steps that compiled",
                kMaxCompilingWarmupSteps));
  }
  if (rank.recompile_limit_reached) {
    warn("torch's recompile limit was reached, so part of the module may have run eagerly");
  }
}

Payback PaybackOf(Duration compile, const BenchResult& compiled, const BenchResult& eager) {
  const StepQuantiles& fast = *compiled.steady;
  const StepQuantiles& slow = *eager.steady;
  if ((fast.interval ? fast.interval->high : fast.median) >=
      (slow.interval ? slow.interval->low : slow.median)) {
    return {};
  }
  const Duration cost = compile - eager.cold_compile.value_or(Duration::zero());
  const Duration gain = slow.median - fast.median;
  return {std::max<std::int64_t>((cost + gain - Duration(1)) / gain, 0)};
}

}  // namespace

StepQuantiles Quantiles(std::span<const Duration> steps) {
  const std::vector<Duration> sorted = Sorted(steps);
  StepQuantiles quantiles{.count = std::ssize(steps),
                          .min = sorted.front(),
                          .p10 = Quantile(sorted, 0.1),
                          .median = Quantile(sorted, 0.5),
                          .p90 = Quantile(sorted, 0.9),
                          .p99 = Quantile(sorted, 0.99),
                          .max = sorted.back(),
                          .interval = MedianInterval(steps)};
  if (auto& interval = quantiles.interval) {
    interval = {std::min(interval->low, quantiles.median),
                std::max(interval->high, quantiles.median)};
  }
  return quantiles;
}

BenchResult Combine(const BenchCase& bench_case, const std::vector<RankResult>& cold,
                    const std::vector<RankResult>& warm) {
  const std::vector<RankResult>& ranks = warm.empty() ? cold : warm;
  BenchResult result{.bench_case = bench_case,
                     .batch_size = ranks.front().setup.batch_size,
                     .device = ranks.front().setup.device,
                     .threads = ranks.front().setup.threads,
                     .cold_compile = SlowestCompile(cold, bench_case.mode),
                     .warm_compile = SlowestCompile(warm, bench_case.mode),
                     .timed_steps = std::ssize(ranks.front().steps)};
  // One rank's compile stalls the others, so a step's tare is the largest over the ranks.
  std::map<std::int64_t, Duration> tare;
  Duration net{};
  double samples = 0;
  for (const RankResult& rank : ranks) {
    AddWarnings(rank, result);
    result.peak_memory.push_back(rank.peak_memory);
    for (const Recompile& recompile : rank.recompiles) {
      result.recompiles.push_back(recompile);
      tare[recompile.step] = std::max(tare[recompile.step], recompile.duration);
    }
    net = std::max(net, rank.gross);
    samples += static_cast<double>(rank.setup.batch_size) * static_cast<double>(rank.steps.size());
  }
  std::ranges::stable_sort(result.recompiles, {}, &Recompile::step);
  for (const auto& [step, duration] : tare) net -= duration;
  if (net > Duration::zero()) result.samples_per_second = samples / Seconds(net);

  std::map<Duration, std::vector<Duration>> by_sum;  // Each rank's steady steps.
  for (const RankResult& rank : ranks) {
    std::vector<Duration> steady;
    for (std::int64_t i = 0; i < std::ssize(rank.steps); ++i) {
      if (!tare.contains(i + 1)) steady.push_back(rank.steps[i]);
    }
    by_sum.emplace(std::accumulate(steady.begin(), steady.end(), Duration::zero()), steady);
  }
  const std::vector<Duration>& slowest = by_sum.rbegin()->second;
  if (!slowest.empty()) result.steady = Quantiles(slowest);
  return result;
}

void AddPaybacks(std::vector<BenchResult>& results) {
  for (BenchResult& result : results) {
    if (result.bench_case.mode == BenchMode::kEager || !result.steady) continue;
    BenchCase baseline = result.bench_case;
    baseline.mode = BenchMode::kEager;
    const auto eager = std::ranges::find(results, baseline, &BenchResult::bench_case);
    if (eager == results.end() || !eager->steady) continue;
    if (result.cold_compile) result.cold_payback = PaybackOf(*result.cold_compile, result, *eager);
    if (result.warm_compile) result.warm_payback = PaybackOf(*result.warm_compile, result, *eager);
  }
}

}  // namespace steptare::internal
