// A pure function.
#pragma once

#include <vector>

#include "account/snapshot/cost.h"

namespace steptare::internal {

// The attempts' last readings as one: counters summed, and gauges of the last.
Snapshot JoinAttempts(const std::vector<Snapshot>& attempts);

// Of each attempt. One that does not know what it held, or its price, takes that of the one before,
// or else of the first that knows.
std::vector<std::optional<Cost>> CostsOf(const std::vector<Snapshot>& attempts);

}  // namespace steptare::internal
