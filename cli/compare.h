// `steptare compare`: the net rates of two jobs, and how sure their ratio is. Pure functions.
#pragma once

#include <optional>
#include <string>

#include "metrics/findings/job_figures.h"

namespace steptare::reports {

struct Interval {
  double low = 0;
  double high = 0;
};

struct Comparison {
  PrefixTotals base;
  PrefixTotals next;
  Measure measure;
  // The new net rate over the base's, with a 95 % interval where both runs allow one.
  double ratio = 0;
  std::optional<Interval> interval;
  // Whether a run was so short that its noise had to come from the step-time histogram.
  bool rough = false;
};

// An empty `prefix` or `unit` is chosen from the runs. Throws std::runtime_error if they have no
// such rate in common.
Comparison Compare(const JobFigures& base, const JobFigures& next, std::string prefix,
                   const std::string& unit);

std::string ComparisonText(const Comparison& comparison);
std::string ComparisonJson(const Comparison& comparison);

}  // namespace steptare::reports
