// By how much a prefix's steps have slowed from the first quarter to the last, and what that cost.
#include <algorithm>

#include "job/findings/rules.h"

namespace steptare::internal {
namespace {

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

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

}  // namespace steptare::internal
