#include "job/hours.h"

#include <algorithm>

#include "account/snapshot/json_writer.h"

namespace steptare::internal {
namespace {

void AddRun(const Overview& run, double device_hours, double cost, Hours& sum) {
  ++sum.runs;
  sum.unknown_runs += run.spells.back().cost ? 0 : 1;
  sum.priced_runs += run.spells.back().cost.value_or(Cost()).money ? 1 : 0;
  sum.device_hours += device_hours;
  sum.cost += cost;
  if (device_hours <= 0) return;
  // Each cause is spread evenly over the run. A step that was done again is lost as a whole.
  const double repeated = run.repeated / run.wall;
  if (repeated > 0) sum.lost["repeated_steps"] += device_hours * repeated;
  for (const Finding& finding : run.findings) {
    if (finding.seconds > 0)
      sum.lost[finding.code] += device_hours * (1 - repeated) * finding.seconds / run.wall;
  }
}

}  // namespace

void Hours::Add(const Hours& more) {
  runs += more.runs;
  priced_runs += more.priced_runs;
  unknown_runs += more.unknown_runs;
  device_hours += more.device_hours;
  cost += more.cost;
  for (const auto& [cause, hours] : more.lost) lost[cause] += hours;
}

double Hours::Lost() const {
  double sum = 0;
  for (const auto& [cause, hours] : lost) sum += hours;
  return sum;
}

std::vector<Hours> SumHours(std::span<const Overview* const> runs, UnixTime from, UnixTime to) {
  std::vector<Hours> sums;
  std::map<std::pair<std::string_view, std::string_view>, std::size_t> places;
  for (const Overview* run : runs) {
    std::optional<Cost> inside;
    for (const auto& [start, wall, cost] : run->spells) {
      const Duration part = std::min(start + wall, to) - std::max(start, from);
      if (part <= Duration::zero()) continue;
      if (!inside) inside = {0, 0};
      if (!cost) continue;
      inside->device_hours += cost->device_hours * Seconds(part) / Seconds(wall);
      *inside->money += cost->money.value_or(0) * Seconds(part) / Seconds(wall);
    }
    if (!inside) continue;
    const auto [place, is_new] = places.try_emplace({run->user, run->name}, sums.size());
    if (is_new) sums.push_back({run->user, run->name});
    AddRun(*run, inside->device_hours, *inside->money, sums[place->second]);
  }
  std::ranges::stable_sort(sums, std::greater(), &Hours::device_hours);
  return sums;
}

std::string HoursJson(const std::vector<Hours>& sums) {
  std::string json = "[";
  for (const Hours& sum : sums) {
    JsonObject(json += json.size() > 1 ? ",\n" : "")
        .Add("user", sum.user)
        .Add("name", sum.name)
        .Add("runs", sum.runs)
        .Add("priced_runs", sum.priced_runs)
        .Add("unknown_runs", sum.unknown_runs)
        .Add("device_hours", sum.device_hours)
        .Add("cost", sum.priced_runs > 0 ? std::optional(sum.cost) : std::nullopt)
        .Add("lost", sum.lost);
  }
  return json + "]\n";
}

}  // namespace steptare::internal
