// `steptare trace`: a job in Chrome's trace format, which Perfetto opens.
#pragma once

#include <iosfwd>

#include "cli/excerpt.h"

namespace steptare::internal {

// One process for each log, with a track of tare for each prefix and counters for the rates and
// scalars. Throws BadLog.
void WriteTrace(const LoggedRun& job, const Excerpt& excerpt, const Warn& warn, std::ostream& out);

}  // namespace steptare::internal
