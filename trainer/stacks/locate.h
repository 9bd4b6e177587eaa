// Where a loop stands, from the stacks of its process and of those that it may be waiting for.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "steptare/snapshot.h"

namespace steptare::internal {

struct Suspects {
  pid_t process = 0;
  pid_t loop_thread = 0;  // Once it has ended, the process's first thread stands in.
  std::vector<pid_t> workers;
  // Other ranks of this host that a signal has stopped, and that cannot speak for themselves.
  std::vector<pid_t> stopped;
};

// Fills in the line and the call of `wait`, and whether it is in a collective. Gives all the stacks
// as text, with the reason for any that is missing.
std::string Locate(Wait& wait, const Suspects& suspects);

// The same of this process's loop alone, in some milliseconds. Native code gets no line.
void LocateQuickly(Wait& wait, pid_t loop_thread);

}  // namespace steptare::internal
