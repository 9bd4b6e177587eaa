// A comparison in words and as JSON.
#pragma once

#include "job/compare.h"

namespace steptare::reports {

std::string ComparisonText(const Comparison& comparison);
std::string ComparisonJson(const Comparison& comparison);

}  // namespace steptare::reports
