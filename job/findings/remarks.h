// Plain sentences on what a job's figures show, beside the findings. A pure function.
#pragma once

#include <string>
#include <vector>

#include "job/job.h"

namespace steptare::reports {

// The sentences hold users' text as it is.
std::vector<std::string> Remarks(const JobFigures& job);

}  // namespace steptare::reports
