// The runs that a job's endpoint or a service lists.
#pragma once

#include <string>
#include <vector>

#include "job/overview.h"

namespace steptare::internal {

// `url` may hold USER:PASSWORD@, else STEPTARE_SERVE_AUTH is sent. Throws std::runtime_error.
std::vector<Overview> FetchRuns(std::string url);

}  // namespace steptare::internal
