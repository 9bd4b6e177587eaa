#include "job/compare.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "base/text/format.h"
#include "job/endings.h"
#include "job/lines.h"
#include "job/statistics.h"

namespace steptare::internal {
namespace {

// Neighbouring steps are slow together, so the noise is taken between a few long batches of them.
constexpr std::size_t kMaxBatches = 20;
constexpr std::size_t kMinBatches = 4;

// The standard error of a rate, as a share of it.
struct Noise {
  double error = 0;
  double degrees_of_freedom = 0;
  bool rough = false;
};

// By batch means, with the variance of a ratio of sums.
Noise NoiseOfBatches(const std::vector<Stretch>& stretches) {
  const std::size_t count = std::min(stretches.size(), kMaxBatches);
  std::vector<double> amounts(count);
  std::vector<double> seconds(count);
  double all_amount = 0;
  double all_seconds = 0;
  for (std::size_t i = 0; i < stretches.size(); ++i) {
    amounts[i * count / stretches.size()] += stretches[i].amount;
    seconds[i * count / stretches.size()] += Seconds(stretches[i].net);
    all_amount += stretches[i].amount;
    all_seconds += Seconds(stretches[i].net);
  }
  double squares = 0;
  for (std::size_t i = 0; i < count; ++i) {
    squares += std::pow(amounts[i] / all_amount - seconds[i] / all_seconds, 2);
  }
  const auto n = static_cast<double>(count);
  return {std::sqrt(squares * n / (n - 1)), n - 1};
}

// As if the steps were independent, and spread evenly within each bucket.
std::optional<Noise> NoiseOfSteps(const PrefixTotals& prefix) {
  double n = 0;
  double sum = 0;
  double squares = 0;
  for (std::size_t i = 0; i < prefix.step_buckets.size(); ++i) {
    const double low = i == 0 ? 0 : Seconds(kStepBounds[i - 1]);
    const double high = i < kStepBounds.size() ? Seconds(kStepBounds[i]) : 2 * low;
    const auto count = static_cast<double>(prefix.step_buckets[i]);
    n += count;
    sum += count * (low + high) / 2;
    squares += count * (low * low + low * high + high * high) / 3;
  }
  if (n < 2) return std::nullopt;
  const double mean = sum / n;
  return Noise{std::sqrt((squares / n - mean * mean) / (n - 1)) / mean, n - 1, /*rough=*/true};
}

std::optional<Noise> NoiseOf(const Job& job, const PrefixTotals& prefix, const Measure& measure) {
  const std::vector<Stretch> stretches = job.Stretches(prefix.name, measure);
  return stretches.size() >= kMinBatches ? NoiseOfBatches(stretches) : NoiseOfSteps(prefix);
}

// On the logarithm of the ratio, with Welch's degrees of freedom.
Interval IntervalOf(double ratio, const Noise& a, const Noise& b) {
  const double variance = a.error * a.error + b.error * b.error;
  if (variance < 1e-24) return {ratio, ratio};
  const double df =
      variance * variance /
      (std::pow(a.error, 4) / a.degrees_of_freedom + std::pow(b.error, 4) / b.degrees_of_freedom);
  const double factor = std::exp(StudentT(df + 1e-9) * std::sqrt(variance));
  return {ratio / factor, ratio * factor};
}

const PrefixTotals& PrefixOf(const Job& job, const char* which, const std::string& name) {
  const PrefixTotals* prefix = job.total.Find(name);
  if (prefix != nullptr && HeadlineMeasure(*prefix).Rate(*prefix)) return *prefix;
  throw std::runtime_error(
      Format("the {} run, '{}', has no rate for the prefix '{}': it has no work or steps there. "
             "Choose another prefix with --prefix",
             which, job.total.identity.run, name));
}

// The variance of the logarithm of a side's rates. Zero for one run.
double Spread(const Side& side) {
  double squares = 0;
  for (const double rate : side.rates) squares += std::pow(std::log(rate / side.rate), 2);
  return squares / std::max(static_cast<double>(side.rates.size()) - 1, 1.0);
}

Interval IntervalBetweenRuns(const Comparison& comparison) {
  const auto base = static_cast<double>(comparison.base.rates.size());
  const auto next = static_cast<double>(comparison.next.rates.size());
  // A single run is taken to vary as those of the other side do.
  if (std::min(base, next) == 1) {
    const double variance =
        (Spread(comparison.base) + Spread(comparison.next)) * (1 / base + 1 / next);
    return IntervalOf(comparison.ratio, {std::sqrt(variance), base + next - 2}, {0, 1});
  }
  return IntervalOf(comparison.ratio, {std::sqrt(Spread(comparison.base) / base), base - 1},
                    {std::sqrt(Spread(comparison.next) / next), next - 1});
}

Side SideOf(const std::vector<Job>& jobs, const char* which, const std::string& prefix) {
  Side side{.sum = {.name = prefix}, .setup = jobs.back().total.setup};
  if (const auto& world = jobs.back().attempts.back().world)
    side.ranks = static_cast<int>(world->ranks.size());
  for (const Job& job : jobs) {
    side.sum += PrefixOf(job, which, prefix);
    if (job.total.outcome != Outcome::kFinished)
      side.unfinished.push_back(OutcomeText(job.total.outcome, job.total.cause, ""));
  }
  return side;
}

// What repeats may differ in is left out.
std::map<std::string, std::string> Essentials(const Snapshot& run) {
  std::map<std::string, std::string> setup = run.setup;
  std::string& arguments = setup["arguments"];
  for (std::size_t at = 0; (at = arguments.find("seed", at)) != arguments.npos;) {
    at += 4;
    arguments.erase(
        at, std::min(arguments.find_first_not_of(" =0123456789", at), arguments.size()) - at);
  }
  setup.erase("seed");
  return setup;
}

}  // namespace

std::vector<LineChange> LineChanges(const Comparison& comparison) {
  const std::array sides = {&comparison.base, &comparison.next};
  if (comparison.base.sum.stacks.empty() || comparison.next.sum.stacks.empty()) return {};
  const bool is_same_code = std::ranges::all_of(std::array{"script", "code"}, [&](const char* key) {
    const auto of = [&](const Side* side) {
      return side->setup.contains(key) ? side->setup.at(key) : "";
    };
    return of(sides[0]) == of(sides[1]);
  });
  struct Found {
    std::array<std::string, 2> lines;
    std::array<double, 2> seconds{};
    double variance = 0;
  };
  // A script may have been copied. If it was edited, a line is known by its function and by what it
  // calls.
  std::map<std::tuple<TimeSlot, CodeFrame, std::string>, Found> found;
  for (const std::size_t side : {0, 1}) {
    const double work = comparison.measure.Of(sides[side]->sum);
    for (const CostlyLine& line : Profile({&sides[side]->sum, 1}).Lines(&ChargedStack::IsNet)) {
      CodeFrame at = line.at;
      const bool may_have_moved = at.kind == CodeFrame::kOwn && !is_same_code;
      if (may_have_moved) at.line = 0;
      if (at.kind == CodeFrame::kOwn) at.file.clear();
      Found& own = found[{line.slot, at, may_have_moved ? line.calls.function : ""}];
      if (own.lines[side].empty()) own.lines[side] = LineText(line.at);
      own.seconds[side] += line.seconds / work;
      own.variance += std::pow(line.error / work, 2);
    }
  }
  std::vector<LineChange> changes;
  for (const auto& [key, own] : found) {
    if (std::abs(own.seconds[1] - own.seconds[0]) >
        std::max(std::sqrt(own.variance), 0.02 / std::min(sides[0]->rate, sides[1]->rate)))
      changes.push_back({own.lines[0], own.lines[1], own.seconds[0], own.seconds[1]});
  }
  std::ranges::stable_sort(changes, {},
                           [](auto& line) { return -std::abs(line.next - line.base); });
  return changes;
}

bool AreRepeats(const Snapshot& one, const Snapshot& other) {
  return one.identity == other.identity && Essentials(one) == Essentials(other);
}

Comparison Compare(const std::vector<Job>& base, const std::vector<Job>& next, std::string prefix,
                   const std::string& unit) {
  if (prefix.empty()) {
    const PrefixTotals* main = MainPrefix(base.back().total);
    prefix = main != nullptr ? main->name : base.back().total.global_step_prefix;
  }
  Comparison out{.base = SideOf(base, "base", prefix), .next = SideOf(next, "new", prefix)};
  const std::vector<Measure> measures = Measures(out.base.sum);
  const auto measure = std::ranges::find_if(measures, [&](const Measure& of) {
    const auto has = [&](const Job& job) { return of.Rate(*job.total.Find(prefix)).has_value(); };
    return (unit.empty() || unit == of.name()) && std::ranges::all_of(base, has) &&
           std::ranges::all_of(next, has);
  });
  if (measure == measures.end()) {
    std::string names;
    for (const Measure& of : measures) names += (names.empty() ? "" : ", ") + of.name();
    throw std::runtime_error(
        Format("the two runs have no rate of {} in common for the prefix '{}'. Choose with --unit: "
               "the base run has {}",
               unit.empty() ? "any work" : unit, prefix, names));
  }
  out.measure = *measure;
  for (const auto& [side, jobs] : {std::pair(&out.base, &base), {&out.next, &next}}) {
    double logarithms = 0;
    for (const Job& job : *jobs) {
      side->rates.push_back(*measure->Rate(*job.total.Find(prefix)));
      logarithms += std::log(side->rates.back() / side->rates.front());
    }
    side->rate = side->rates.front() * std::exp(logarithms / static_cast<double>(jobs->size()));
  }
  out.ratio = out.next.rate / out.base.rate;
  if (out.HasRepeats()) {
    out.interval = IntervalBetweenRuns(out);
    return out;
  }
  const std::optional<Noise> base_noise = NoiseOf(base.back(), out.base.sum, *measure);
  const std::optional<Noise> next_noise = NoiseOf(next.back(), out.next.sum, *measure);
  if (base_noise && next_noise) {
    out.interval = IntervalOf(out.ratio, *base_noise, *next_noise);
    out.rough = base_noise->rough || next_noise->rough;
  }
  return out;
}

}  // namespace steptare::internal
