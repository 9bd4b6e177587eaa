// Copies a state to the CPU. Making the copy's tensors takes as long as copying small ones, so it
// is left to the function that is returned. Call that once, on any thread.
#pragma once

#include <functional>

#include "steptare/cpu_state.h"

namespace steptare::internal {

std::function<StateDict()> DeferredState(StateDict state, Staging& staging);

}  // namespace steptare::internal
