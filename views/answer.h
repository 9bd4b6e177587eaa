// The two or three lines that open a report, and the two that end the closing output. Pure
// functions.
#pragma once

#include <string>

#include "job/job.h"

namespace steptare::internal {

// The net rate beside the gross one; the outcome and the cost; the top finding.
std::string Answer(const Job& job);

// Where the run's log is, and what to type next. `folder` is empty if no log was kept.
std::string WhereNext(const Job& job, const std::string& folder);

}  // namespace steptare::internal
