#include "views/compare_text.h"

#include <algorithm>
#include <cmath>

#include "account/snapshot/json_writer.h"
#include "base/text/format.h"
#include "base/text/wording.h"
#include "views/table.h"

namespace steptare::internal {
namespace {

// As a ratio: how far two runs of one job may lie apart on a shared machine.
constexpr double kChance = 1.25;
constexpr std::size_t kMaxLinesCompared = 6;
constexpr const char* kSetupTitle = "the set-up differs";

std::string Change(double base, double next) {
  if (base == 0) return next == 0 ? "+0.0 %" : "-";
  const std::string change = Percent(std::abs(next / base - 1));
  return (next < base && change != "0.0 %" ? "-" : "+") + change;
}

std::string Verdict(const Comparison& comparison) {
  if (std::abs(comparison.ratio - 1) < 1e-9) return "equal";
  const std::optional<Interval>& interval = comparison.interval;
  if (interval && interval->low <= 1 && interval->high >= 1) return "equal within the noise";
  const bool is_exact = interval && interval->high - interval->low < 1e-9;  // A manual clock.
  if (!comparison.HasRepeats() && !is_exact &&
      std::max(comparison.ratio, 1 / comparison.ratio) < kChance)
    return "cannot tell";
  return comparison.ratio > 1 ? "faster" : "slower";
}

struct Loss {
  std::string name;
  double base = 0;
  double next = 0;
};

// Seconds for each unit of work. They add up to net time, the largest change first.
std::vector<Loss> Costs(const Comparison& comparison) {
  const bool by_part = !comparison.base.sum.parts.empty() && !comparison.next.sum.parts.empty();
  std::map<std::string, Loss> named;
  for (const auto& [side, seconds] :
       {std::pair(&comparison.base, &Loss::base), {&comparison.next, &Loss::next}}) {
    TimeByName times =
        by_part ? side->sum.Parts() : TimeByName{{"step", side->sum.time[Category::kStep]}};
    for (const Category category : {Category::kDataWait, Category::kOther})
      times[std::string(Name(category))] += side->sum.time[category];
    for (const auto& [name, time] : times) {
      if (time > Duration::zero())
        named.try_emplace(name, Loss{name}).first->second.*seconds =
            Seconds(time) / comparison.measure.Of(side->sum);
    }
  }
  std::vector<Loss> costs;
  costs.reserve(named.size());
  for (auto& [name, cost] : named) costs.push_back(std::move(cost));
  std::ranges::stable_sort(costs, {},
                           [](const Loss& cost) { return -std::abs(cost.next - cost.base); });
  return costs;
}

std::vector<Loss> LineCosts(const Comparison& comparison) {
  std::vector<Loss> costs;
  for (const LineChange& line : LineChanges(comparison)) {
    if (costs.size() == kMaxLinesCompared) break;
    std::string name = line.next_line.empty() ? line.base_line : line.next_line;
    if (!line.base_line.empty() && line.base_line != name)
      name += Format(" (was {})", line.base_line.substr(0, line.base_line.find(" in ")));
    costs.push_back({name, line.base, line.next});
  }
  return costs;
}

using Differences = std::map<std::string, std::array<std::string, 2>>;

Differences SetupDifferences(const Comparison& comparison) {
  Differences values;
  if (comparison.base.setup.empty() || comparison.next.setup.empty()) return values;
  for (const auto& [key, value] : comparison.base.setup) values[key][0] = value;
  for (const auto& [key, value] : comparison.next.setup) values[key][1] = value;
  std::erase_if(values, [](const auto& entry) { return entry.second[0] == entry.second[1]; });
  return values;
}

// Steps and times are those of a mean run.
std::vector<Row> Rows(const Comparison& comparison) {
  const PrefixTotals& base = comparison.base.sum;
  const PrefixTotals& next = comparison.next.sum;
  const std::int64_t base_runs = std::ssize(comparison.base.rates);
  const std::int64_t next_runs = std::ssize(comparison.next.rates);
  std::vector<Row> rows = {{base.name, "base", "new", "change"}};
  if (comparison.HasRepeats()) {
    const auto range = [](const Side& side) {
      return Rounded(std::ranges::min(side.rates)) + " to " + Rounded(std::ranges::max(side.rates));
    };
    rows.push_back({"runs", Count(base_runs), Count(next_runs), ""});
    rows.push_back({"their net " + comparison.measure.name() + "/s", range(comparison.base),
                    range(comparison.next), ""});
  }
  for (const Measure& measure : Measures(base)) {
    for (Basis basis : {Basis::kNet, Basis::kGross}) {
      std::optional<double> from = measure.Rate(base, basis);
      std::optional<double> to = measure.Rate(next, basis);
      if (!from || !to || (basis == Basis::kGross && measure != comparison.measure)) continue;
      if (basis == Basis::kNet && measure == comparison.measure) {
        from = comparison.base.rate;
        to = comparison.next.rate;
      }
      rows.push_back({Format("{} {}/s", Name(basis), measure.name()), Rounded(*from), Rounded(*to),
                      Change(*from, *to)});
    }
  }
  const std::int64_t base_steps = base.steps / base_runs;
  const std::int64_t next_steps = next.steps / next_runs;
  rows.push_back({"steps", Count(base_steps), Count(next_steps),
                  Change(static_cast<double>(base_steps), static_cast<double>(next_steps))});
  rows.push_back(
      {"compiles", Count(base.Compiles() / base_runs), Count(next.Compiles() / next_runs), ""});
  if (std::max(comparison.base.ranks, comparison.next.ranks) > 1)
    rows.push_back({"ranks", Count(comparison.base.ranks), Count(comparison.next.ranks), ""});
  const auto add_time = [&](std::string label, Duration from, Duration to) {
    from /= base_runs;
    to /= next_runs;
    rows.push_back({std::move(label), ExactTime(from), ExactTime(to),
                    (to >= from ? "+" : "") + ExactTime(to - from)});
  };
  for (Category category : kCategories) {
    add_time(std::string(Name(category)) + " time", base.time[category], next.time[category]);
  }
  add_time("nested phases", base.Nested(), next.Nested());
  for (Category category : kCategories) {
    if (IsTare(category) || base.steps == 0 || next.steps == 0) continue;
    const double from = Seconds(base.time[category]) / static_cast<double>(base.steps);
    const double to = Seconds(next.time[category]) / static_cast<double>(next.steps);
    if (from == 0 && to == 0) continue;
    rows.push_back({std::string(Name(category)) + " time per step", ShortTime(from), ShortTime(to),
                    Change(from, to)});
  }
  return rows;
}

}  // namespace

std::vector<std::vector<Row>> ComparisonTables(const Comparison& comparison) {
  const std::string unit = Printable(comparison.measure.name());
  const std::vector<Loss> costs = Costs(comparison);
  const double scale =
      std::pow(1000, std::max(std::ceil(std::log10(comparison.base.rate / 1e4) / 3), 0.0));
  const auto table = [&](std::string title, const std::vector<Loss>& of) {
    std::vector<Row> rows = {{std::move(title), "base", "new", "change"}};
    for (const Loss& cost : of) {
      rows.push_back({"  " + cost.name, ShortTime(scale * cost.base), ShortTime(scale * cost.next),
                      (cost.next < cost.base ? "-" : "+") +
                          ShortTime(scale * std::abs(cost.next - cost.base))});
    }
    return rows;
  };
  std::vector<std::vector<Row>> tables = {
      Rows(comparison), table(Format("time for {} of the {}", Rounded(scale), unit), costs)};
  if (const std::vector<Loss> lines = LineCosts(comparison); !lines.empty())
    tables.push_back(table("the lines that differ most", lines));
  tables.push_back({{kSetupTitle, "base", "new"}});
  const auto shown = [](const std::string& value) { return value.empty() ? "none" : value; };
  for (const auto& [key, values] : SetupDifferences(comparison))
    tables.back().push_back({key, shown(values[0]), shown(values[1])});
  if (tables.back().size() == 1) tables.pop_back();
  return tables;
}

std::string VerdictText(const Comparison& comparison) {
  std::string out = Format("net {}/s, new over base: {:.3f}", Printable(comparison.measure.name()),
                           comparison.ratio);
  if (const auto& interval = comparison.interval)
    out += Format(" (95 % interval {:.3f} to {:.3f})", interval->low, interval->high);
  const std::string verdict = Verdict(comparison);
  out += ": " + verdict + "\n";
  if (verdict == "faster" || verdict == "slower") {
    out += "The largest change is in " + Printable(Costs(comparison).front().name) + ".\n";
    if (const std::vector<Loss> lines = LineCosts(comparison); !lines.empty())
      out += "The line that changed most is " + Printable(lines.front().name) + ".\n";
  }
  for (const auto& [side, which] :
       {std::pair(&comparison.base, "base"), {&comparison.next, "new"}}) {
    for (const std::string& outcome : side->unfinished)
      out += Format("A {} run did not finish: {}.\n", which, Printable(outcome));
  }
  if (comparison.HasRepeats()) return out;
  if (!comparison.interval) out += "There is no interval, because a run is too short.\n";
  if (comparison.rough) out += "The interval is rough: a run has too few snapshots.\n";
  return out +
         "With one run on each side, Steptare cannot know how much runs differ by chance: "
         "repeat each three times.\n";
}

std::string ComparisonText(const Comparison& comparison) {
  const std::vector<std::vector<Row>> tables = ComparisonTables(comparison);
  std::string out;
  for (const std::vector<Row>& table : tables) {
    if (!out.empty()) out += '\n';
    const bool is_setup = &table > tables.data() && table[0][0] == kSetupTitle;
    out += is_setup ? table[0][0] + "\n" : AlignColumns(table);
    for (std::size_t i = 1; is_setup && i < table.size(); ++i) {
      out += Format("  {}: {} -> {}\n", Printable(table[i][0]), Printable(table[i][1]),
                    Printable(table[i][2]));
    }
  }
  return Format("{}\n{}", out, VerdictText(comparison));
}

std::string ComparisonJson(const Comparison& comparison) {
  const Side& base = comparison.base;
  const Side& next = comparison.next;
  std::string out;
  JsonObject object(out);
  object.Add("prefix", base.sum.name)
      .Add("unit", comparison.measure.name())
      .Add("base_rate", base.rate)
      .Add("new_rate", next.rate)
      .Add("ratio", comparison.ratio);
  if (const auto& interval = comparison.interval) {
    object.Add("ratio_low", interval->low).Add("ratio_high", interval->high);
    object.Add("rough_interval", comparison.rough);
  }
  object.Add("verdict", Verdict(comparison));
  object.Add("change_in_seconds", [&](JsonObject& changes) {
    const auto change = [&](Duration from, Duration to) {
      return Seconds(to / std::ssize(next.rates) - from / std::ssize(base.rates));
    };
    for (Category category : kCategories)
      changes.Add(Name(category), change(base.sum.time[category], next.sum.time[category]));
    changes.Add("nested", change(base.sum.Nested(), next.sum.Nested()));
  });
  object.Add("change_in_seconds_per_unit", [&](JsonObject& changes) {
    for (const Loss& cost : Costs(comparison)) changes.Add(cost.name, cost.next - cost.base);
  });
  AmountByName by_line;
  for (const Loss& cost : LineCosts(comparison)) by_line[cost.name] += cost.next - cost.base;
  object.Add("change_in_seconds_per_unit_by_line", by_line);
  object.Add("base_rates", base.rates).Add("new_rates", next.rates);
  object.Add("setup_differences", SetupDifferences(comparison));
  object.Add("base_unfinished", base.unfinished).Add("new_unfinished", next.unfinished);
  return out + "\n";
}

}  // namespace steptare::internal
