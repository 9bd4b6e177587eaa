#include "steptare/world_table.h"

#include <functional>

#include "base/text/format.h"
#include "base/text/wording.h"
#include "job/endings.h"
#include "job/whole_job.h"
#include "views/table.h"

namespace steptare {
namespace {

constexpr std::size_t kMaxListed = 16;
using internal::ExactTime;

// Such as "missing: ranks 2-5, 9", or nothing if no rank is meant.
std::string Listed(const WorldView& world, std::string_view label,
                   const std::function<bool(const RankView&)>& meant) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(world.ranks); ++rank) {
    if (meant(world.ranks[rank])) ranks.push_back(rank);
  }
  return ranks.empty() ? "" : Format("{}: {}\n", label, internal::RanksText(ranks));
}

std::string LostTime(const WorldView& world) {
  const std::vector<int> delayed = world.MostDelayed(kMaxListed);
  if (delayed.empty()) return "";
  std::vector<Row> rows = {{"lost to other ranks'"}};
  for (Cause cause : kCauses) rows.back().emplace_back(Name(cause));
  const auto add = [&](std::string label, const TimeByCause& lost) {
    rows.push_back({std::move(label)});
    for (Duration part : lost) rows.back().push_back(ExactTime(part));
  };
  for (int rank : delayed) add("  rank " + std::to_string(rank), world.ranks[rank].lost);
  add("  mean of all", world.mean_lost);
  return AlignColumns(rows);
}

}  // namespace

std::string RanksTable(const WorldView& world) {
  std::string out = Format("ranks: {} of {} reporting\n", world.Reporting(), world.ranks.size());
  if (world.first_failed) {
    const RankView& rank = world.ranks[*world.first_failed];
    out +=
        Format("ended first: rank {}, {}{}\n", *world.first_failed,
               Printable(internal::OutcomeText(rank.outcome, rank.cause, rank.message)),
               rank.wait && !rank.wait->where.empty() ? " at " + Printable(rank.wait->where) : "");
  }
  if (const std::string stalled = internal::StalledRanksText(world); !stalled.empty())
    out += "stalled: " + Printable(stalled) + "\n";
  out += Listed(world, "missing, with no work counted",
                [](auto& rank) { return rank.state == RankState::kMissing; });
  out += Listed(world, "dead or unfinished, counted up to the last report",
                [](auto& rank) { return rank.state == RankState::kDead; });
  out += Listed(world, "restarted", [](auto& rank) { return rank.restarts > 0; });
  if (const auto& lagging = world.lagging) {
    out += Format("holds the others up: rank {}, in {}, for {}{}\n", lagging->rank,
                  Printable(lagging->cause), ExactTime(lagging->cost),
                  lagging->line.empty() ? "" : ", at " + Printable(lagging->line));
  }
  if (world.lagging_in_data_wait) {
    out += Format("lags in data wait: rank {}\n", *world.lagging_in_data_wait);
  }
  if (world.lagging_in_compile) {
    out += Format("lags in compile time: rank {}\n", *world.lagging_in_compile);
  }
  if (world.unmatched_tare > Duration::zero()) {
    out += "tare not matched to a step, so not subtracted: up to " +
           ExactTime(world.unmatched_tare) + "\n";
  }
  return out + LostTime(world);
}

std::string WorldTable(const WorldView& world) {
  const Snapshot job = internal::JobOfWorld(std::make_shared<WorldView>(world));
  return "all ranks of " + FormatTable(job) + RanksTable(world);
}

}  // namespace steptare
