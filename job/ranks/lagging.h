// Which rank holds the others up. Pure functions.
#pragma once

#include <vector>

#include "job/ranks/prefix_merger.h"

namespace steptare::internal {

// Sets the lagging ranks, and each rank's step time. `view.job` and the ranks' lost time are there.
void FindLagging(const std::vector<MergedPrefix>& prefixes, WorldView& view);

}  // namespace steptare::internal
