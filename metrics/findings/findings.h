// Plain sentences on what a job's figures show. A pure function.
#pragma once

#include <string>
#include <vector>

#include "metrics/findings/job_figures.h"

namespace steptare::reports {

// The sentences hold users' text as it is.
std::vector<std::string> Findings(const JobFigures& job);

}  // namespace steptare::reports
