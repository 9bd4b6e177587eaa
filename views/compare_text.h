// A comparison in words and as JSON.
#pragma once

#include "job/compare.h"
#include "views/table.h"

namespace steptare::internal {

// The rates and times; then the time for each unit of work; then, if any, what the set-up differs
// in.
std::vector<std::vector<Row>> ComparisonTables(const Comparison& comparison);
// The ratio with its verdict, and what limits it.
std::string VerdictText(const Comparison& comparison);

std::string ComparisonText(const Comparison& comparison);
std::string ComparisonJson(const Comparison& comparison);

}  // namespace steptare::internal
