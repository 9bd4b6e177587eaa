// Sums of many runs' device-hours, for each user and name. Plain values and a pure function.
#pragma once

#include <span>

#include "job/overview.h"

namespace steptare::internal {

struct Hours {
  std::string user;
  std::string name;
  std::int64_t runs = 0;
  std::int64_t priced_runs = 0;
  std::int64_t unknown_runs = 0;  // Their logs do not say what they held, so they add nothing.
  double device_hours = 0;
  double cost = 0;
  AmountByName lost;  // Device-hours, by cause.

  void Add(const Hours& more);
  double Lost() const;
};

// The largest first. An attempt counts as far as it lies between the two times.
std::vector<Hours> SumHours(std::span<const Overview* const> runs, UnixTime from, UnixTime to);

std::string HoursJson(const std::vector<Hours>& sums);

}  // namespace steptare::internal
