// `steptare trace`: a job in Chrome's trace format, which Perfetto opens.
#pragma once

#include <iosfwd>

#include "cli/excerpt.h"

namespace steptare::reports {

// One process for each log, with a track of tare for each prefix and counters for the rates and
// scalars. Throws internal::BadLog.
void WriteTrace(const Job& job, const Excerpt& excerpt, const Warn& warn, std::ostream& out);

}  // namespace steptare::reports
