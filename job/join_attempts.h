// A pure function.
#pragma once

#include <vector>

#include "steptare/snapshot.h"

namespace steptare::internal {

// The attempts' last readings as one: counters summed, and gauges of the last.
Snapshot JoinAttempts(const std::vector<Snapshot>& attempts);

}  // namespace steptare::internal
