// What the merger keeps of one prefix in one rank's snapshot. Plain values.
#pragma once

#include <cstdint>

#include "steptare/world_view.h"

namespace steptare::internal {

struct Reading {
  EnumArray<Category, Duration, kCategories.size()> time{};
  Duration nested{};
  std::int64_t steps = 0;
  WorkTotals work{};
  decltype(PrefixTotals::step_buckets) step_buckets{};
  Duration step_sum{};
  bool finished = false;
  // The first and the last round of merging in which the rank had these steps and this work.
  std::int64_t first_round = 0;
  std::int64_t last_round = 0;

  // The counters of `totals`, on top of `earlier`: those of the rank's earlier processes.
  static Reading Of(const PrefixTotals& totals, const Reading& earlier);

  Duration Net() const;
  TimeByCause Tare() const;
  bool HasWork() const;
};

// The category of a cause other than kNested.
constexpr Category CategoryOf(Cause cause) {
  if (cause == Cause::kCompile) return Category::kCompile;
  return cause == Cause::kCheckpoint ? Category::kCheckpoint : Category::kPrepare;
}

}  // namespace steptare::internal
