// From the ranks' raw times to the figures of a case. Pure functions.
#pragma once

#include <span>
#include <vector>

#include "steptare/bench_report.h"
#include "toolkit/bench/measure.h"

namespace steptare::internal {

// `steps` is in the order in which they ran, and not empty.
StepQuantiles Quantiles(std::span<const Duration> steps);

// `cold` and `warm` hold one result for each rank. The steps are those of `warm`, or of `cold`
// where `warm` is empty.
BenchResult Combine(const BenchCase& bench_case, const std::vector<RankResult>& cold,
                    const std::vector<RankResult>& warm);

// Fills in the paybacks of each result that has an eager one beside it.
void AddPaybacks(std::vector<BenchResult>& results);

}  // namespace steptare::internal
