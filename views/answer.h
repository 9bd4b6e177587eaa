// The two or three lines that open a report, and the two that end the closing output. Pure
// functions.
#pragma once

#include <string>

#include "job/job.h"

namespace steptare::internal {

// The net rate beside the gross one; the outcome and the cost; the top finding.
std::string Answer(const Job& job);

// Such as "0.42 for a million tokens", with a ? if those are in doubt. Empty if it is not known.
std::string TokensCostText(const Snapshot& job);

// Where the run's log is, and what to type next. `folder` is empty if no log was kept.
std::string WhereNext(const Job& job, const std::string& folder);

}  // namespace steptare::internal
