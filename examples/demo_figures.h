// What the demo reads from its run. It needs no libtorch, and so is quick to compile.
#pragma once

#include <string>
#include <utility>

#include "steptare/summary.h"

namespace demo {

// This process's rank, and the number of ranks.
std::pair<int, int> PlaceOf(const steptare::SnapshotSource& run);

// The table and the JSON. Where ranks are merged, they are those of the whole job.
std::pair<std::string, std::string> Results(const steptare::Summary& own);

}  // namespace demo
