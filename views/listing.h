// Searching and sorting the list of runs, for the page and `top`. Pure functions.
#pragma once

#include "job/overview.h"

namespace steptare::internal {

// Those that have each word in their id, name, user, state, the sentence on that, or the code of a
// finding.
void KeepMatching(std::vector<const Overview*>& runs, const std::string& search);

// Without a column: the stalled first, then the running, and then the latest.
void SortRuns(std::vector<const Overview*>& runs, std::string_view by);

}  // namespace steptare::internal
