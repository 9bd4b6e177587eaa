// A job's outcome and stall, from those of its ranks. A pure function.
#pragma once

#include "steptare/world_view.h"

namespace steptare::internal {

// Sets `first_failed`, and the outcome and stall of `view.job`.
void JoinOutcomes(WorldView& view);

}  // namespace steptare::internal
