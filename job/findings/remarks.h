// Plain sentences on what a job's figures show, beside the findings. A pure function.
#pragma once

#include <string>
#include <vector>

#include "job/job.h"

namespace steptare::internal {

// The sentences hold users' text as it is.
std::vector<std::string> Remarks(const Job& job);

}  // namespace steptare::internal
