#include "steptare/world_table.h"

#include <functional>

#include "metrics/snapshot/table.h"
#include "metrics/text/wording.h"

namespace steptare {
namespace {

constexpr std::size_t kMaxListed = 16;
using reports::Time;

// Such as "missing: ranks 2-5, 9", or nothing if no rank is meant.
std::string Listed(const WorldView& world, std::string_view label,
                   const std::function<bool(const RankView&)>& meant) {
  std::string list;
  std::size_t stretches = 0;
  std::size_t count = 0;
  for (std::size_t rank = 0; rank < world.ranks.size(); ++rank) {
    if (!meant(world.ranks[rank])) continue;
    const std::size_t first = rank;
    while (rank + 1 < world.ranks.size() && meant(world.ranks[rank + 1])) ++rank;
    count += rank - first + 1;
    if (++stretches > kMaxListed) continue;
    list += (list.empty() ? "" : ", ") + std::to_string(first);
    if (rank > first) list += "-" + std::to_string(rank);
  }
  if (count == 0) return "";
  if (stretches > kMaxListed) list += ", ... (" + std::to_string(count) + " in all)";
  return std::string(label) + (count == 1 ? ": rank " : ": ranks ") + list + "\n";
}

std::string LostTime(const WorldView& world) {
  const std::vector<int> delayed = world.MostDelayed(kMaxListed);
  if (delayed.empty()) return "";
  std::vector<Row> rows = {{"lost to other ranks'"}};
  for (Cause cause : kCauses) rows.back().emplace_back(Name(cause));
  const auto add = [&](std::string label, const TimeByCause& lost) {
    rows.push_back({std::move(label)});
    for (Duration part : lost) rows.back().push_back(Time(part));
  };
  for (int rank : delayed) add("  rank " + std::to_string(rank), world.ranks[rank].lost);
  add("  mean of all", world.mean_lost);
  return AlignColumns(rows);
}

}  // namespace

std::string RanksTable(const WorldView& world) {
  std::string out = "ranks: " + std::to_string(world.Reporting()) + " of " +
                    std::to_string(world.ranks.size()) + " reporting\n";
  out += Listed(world, "missing, with no work counted",
                [](auto& rank) { return rank.state == RankState::kMissing; });
  out += Listed(world, "dead or unfinished, counted up to the last report",
                [](auto& rank) { return rank.state == RankState::kDead; });
  out += Listed(world, "restarted", [](auto& rank) { return rank.restarts > 0; });
  if (world.lagging_in_data_wait) {
    out += "lags in data wait: rank " + std::to_string(*world.lagging_in_data_wait) + "\n";
  }
  if (world.lagging_in_compile) {
    out += "lags in compile time: rank " + std::to_string(*world.lagging_in_compile) + "\n";
  }
  if (world.unmatched_tare > Duration::zero()) {
    out += "tare of unknown steps, not subtracted: up to " + Time(world.unmatched_tare) + "\n";
  }
  return out + LostTime(world);
}

std::string WorldTable(const WorldView& world) {
  return "all ranks of " + FormatTable(world.job) + RanksTable(world);
}

}  // namespace steptare
