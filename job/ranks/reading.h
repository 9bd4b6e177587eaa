// What the merger keeps of one prefix in one rank's snapshot. Plain values.
#pragma once

#include <algorithm>
#include <cstdint>

#include "steptare/world_view.h"

namespace steptare::internal {

// The category of a cause other than kNested.
constexpr Category CategoryOf(Cause cause) {
  if (cause == Cause::kCompile) return Category::kCompile;
  return cause == Cause::kCheckpoint ? Category::kCheckpoint : Category::kPrepare;
}

struct Reading : PrefixTotals {
  bool finished = false;
  // The first and the last round of merging in which the rank had these steps and this work.
  std::int64_t first_round = -1;
  std::int64_t last_round = -1;

  bool HasWork() const { return std::ranges::max(work) > 0 || !units.empty(); }
  TimeByCause Tare() const {
    TimeByCause tare{};
    for (Cause cause : kCauses)
      tare[cause] = cause == Cause::kNested ? Nested() : time[CategoryOf(cause)];
    return tare;
  }
};

}  // namespace steptare::internal
