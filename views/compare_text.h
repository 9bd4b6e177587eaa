// A comparison in words and as JSON.
#pragma once

#include "job/compare.h"

namespace steptare::internal {

std::string ComparisonText(const Comparison& comparison);
std::string ComparisonJson(const Comparison& comparison);

}  // namespace steptare::internal
