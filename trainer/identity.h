// Finds a process's place in the job, from a run's options and the launcher's variables.
#pragma once

#include "steptare/run.h"

namespace steptare::internal {

// Throws std::invalid_argument for a value that is no rank, or ranks that do not fit together.
Identity ResolveIdentity(const RunOptions& options);

}  // namespace steptare::internal
