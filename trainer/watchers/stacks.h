// Where a loop stands, from the stacks of its process.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "steptare/snapshot.h"

namespace steptare::internal {

// Fills in the line, the call and the collective of `wait`, and gives the stacks as text.
std::string Locate(Wait& wait, pid_t loop_thread, const std::vector<pid_t>& workers);

}  // namespace steptare::internal
