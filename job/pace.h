// How fast a job goes, and for how long yet. A plain value and a pure function.
#pragma once

#include "account/snapshot/cost.h"
#include "job/job.h"

namespace steptare::internal {

inline constexpr const char* kNoStep = "No step was measured";

struct Pace {
  // Of the headline's unit. They are those of now if `is_now`, and else over the whole run.
  std::optional<double> rate;
  std::optional<double> gross_rate;
  bool is_now = false;
  std::string unit;
  bool in_doubt = false;
  std::optional<double> seconds_left;

  // Such as "1,204 tokens/s".
  std::string RateText() const;
};

// Figures that are stale give neither a rate now nor a time left.
Pace PaceOf(const Job& job);

// Of the time left, at what the job holds now.
std::optional<Cost> CostLeft(const Job& job);

}  // namespace steptare::internal
