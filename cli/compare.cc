#include "cli/compare.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "metrics/snapshot/table.h"
#include "metrics/text/json_writer.h"
#include "metrics/text/wording.h"

namespace steptare::reports {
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

std::optional<Noise> NoiseOf(const JobFigures& job, const PrefixTotals& prefix, Measure measure) {
  const std::vector<Stretch> stretches = job.Stretches(prefix.name, measure);
  return stretches.size() >= kMinBatches ? NoiseOfBatches(stretches) : NoiseOfSteps(prefix);
}

// The 97.5 % point of Student's t. The series in 1/df is within 0.2 % from three degrees on.
double StudentT(double df) {
  if (df < 3) return df < 2 ? 12.706 : 4.303;
  return 1.95996 + (2.37227 + (2.82250 + (2.55585 + 1.58953 / df) / df) / df) / df;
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

const PrefixTotals& PrefixOf(const JobFigures& job, const char* which, const std::string& name) {
  const PrefixTotals* prefix = job.total.Find(name);
  if (prefix != nullptr && HeadlineMeasure(*prefix).Rate(*prefix)) return *prefix;
  throw std::runtime_error(std::string("the ") + which + " run, '" + job.total.identity.run +
                           "', has no rate for the prefix '" + name +
                           "': a rate needs work or steps, and --prefix names another");
}

std::string Change(double base, double next) {
  if (base == 0) return next == 0 ? "+0.0 %" : "-";
  const std::string change = Percent(std::abs(next / base - 1));
  return (next < base && change != "0.0 %" ? "-" : "+") + change;
}

std::string Verdict(const Comparison& comparison) {
  if (std::abs(comparison.ratio - 1) < 1e-9) return "equal";
  const std::optional<Interval>& interval = comparison.interval;
  if (interval && interval->low <= 1 && interval->high >= 1) return "equal within the noise";
  return comparison.ratio > 1 ? "faster" : "slower";
}

}  // namespace

Comparison Compare(const JobFigures& base, const JobFigures& next, std::string prefix,
                   const std::string& unit) {
  if (prefix.empty()) {
    const PrefixTotals* main = MainPrefix(base.total);
    prefix = main != nullptr ? main->name : base.total.global_step_prefix;
  }
  Comparison out{.base = PrefixOf(base, "base", prefix), .next = PrefixOf(next, "new", prefix)};
  const auto measure = std::ranges::find_if(kMeasures, [&](const Measure& of) {
    return (unit.empty() || unit == of.name()) && of.Rate(out.base) && of.Rate(out.next);
  });
  if (measure == kMeasures.end()) {
    throw std::runtime_error("the two runs have no rate of " + (unit.empty() ? "any work" : unit) +
                             " in common for the prefix '" + prefix + "'");
  }
  out.measure = *measure;
  out.ratio = *measure->Rate(out.next) / *measure->Rate(out.base);
  const std::optional<Noise> base_noise = NoiseOf(base, out.base, *measure);
  const std::optional<Noise> next_noise = NoiseOf(next, out.next, *measure);
  if (base_noise && next_noise) {
    out.interval = IntervalOf(out.ratio, *base_noise, *next_noise);
    out.rough = base_noise->rough || next_noise->rough;
  }
  return out;
}

std::string ComparisonText(const Comparison& comparison) {
  const PrefixTotals& base = comparison.base;
  const PrefixTotals& next = comparison.next;
  std::vector<Row> rows = {{base.name, "base", "new", "change"}};
  for (const Measure& measure : kMeasures) {
    for (Basis basis : {Basis::kNet, Basis::kGross}) {
      const std::optional<double> from = measure.Rate(base, basis);
      const std::optional<double> to = measure.Rate(next, basis);
      if (!from || !to || (basis == Basis::kGross && measure.kind != comparison.measure.kind)) {
        continue;
      }
      rows.push_back({std::string(Name(basis)) + " " + measure.name() + "/s", Rounded(*from),
                      Rounded(*to), Change(*from, *to)});
    }
  }
  const auto base_steps = static_cast<double>(base.steps);
  const auto next_steps = static_cast<double>(next.steps);
  rows.push_back({"steps", Count(base.steps), Count(next.steps), Change(base_steps, next_steps)});
  const auto add_time = [&](std::string label, Duration from, Duration to) {
    rows.push_back(
        {std::move(label), Time(from), Time(to), (to >= from ? "+" : "") + Time(to - from)});
  };
  for (Category category : kCategories) {
    add_time(std::string(Name(category)) + " time", base.time[category], next.time[category]);
  }
  add_time("nested phases", base.Nested(), next.Nested());
  for (Category category : kCategories) {
    if (IsTare(category) || base.steps == 0 || next.steps == 0) continue;
    const double from = Seconds(base.time[category]) / base_steps;
    const double to = Seconds(next.time[category]) / next_steps;
    if (from == 0 && to == 0) continue;
    rows.push_back({std::string(Name(category)) + " time per step", ShortTime(from), ShortTime(to),
                    Change(from, to)});
  }
  std::string out = AlignColumns(rows) + "\nnet " + comparison.measure.name() +
                    "/s, new over base: " + Fixed(comparison.ratio, 3);
  if (const auto& interval = comparison.interval) {
    out += " (95 % interval " + Fixed(interval->low, 3) + " to " + Fixed(interval->high, 3) + ")";
  }
  out += ": " + Verdict(comparison) + "\n";
  if (!comparison.interval) return out + "There is no interval, because a run is too short.\n";
  if (comparison.rough) out += "The interval is rough: a run has too few snapshots.\n";
  return out;
}

std::string ComparisonJson(const Comparison& comparison) {
  std::string out;
  internal::JsonObject object(out);
  object.Add("prefix", comparison.base.name)
      .Add("unit", comparison.measure.name())
      .Add("base_rate", *comparison.measure.Rate(comparison.base))
      .Add("new_rate", *comparison.measure.Rate(comparison.next))
      .Add("ratio", comparison.ratio);
  if (const auto& interval = comparison.interval) {
    object.Add("ratio_low", interval->low).Add("ratio_high", interval->high);
    object.Add("rough_interval", comparison.rough);
  }
  object.Add("verdict", Verdict(comparison));
  object.Add("change_in_seconds", [&](internal::JsonObject& changes) {
    for (Category category : kCategories) {
      changes.Add(Name(category),
                  Seconds(comparison.next.time[category] - comparison.base.time[category]));
    }
    changes.Add("nested", Seconds(comparison.next.Nested() - comparison.base.Nested()));
  });
  return out + "\n";
}

}  // namespace steptare::reports
