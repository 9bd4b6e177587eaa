// The findings that have a price, as they are charged one by one. One thread at a time.
#pragma once

#include <algorithm>

#include "job/findings/hot_code.h"
#include "job/findings/rules.h"

namespace steptare::internal {

// In seconds: less is no finding, whatever its share. What happens once has twice this floor.
inline constexpr double kFloor = 0.25;

struct Bill {
  std::string Share(double seconds) const;

  // Gives what it charged: nothing under the floor, or under `least` of the time in phases.
  double Charge(const char* code, const PrefixTotals& prefix, double seconds, double least,
                std::string text, std::string advice);

  const Snapshot& job;
  std::vector<Finding>& findings;
  const Profile profile{job.prefixes};
  const double in_phases = SecondsInPhases(job);
};

// The sum over all prefixes, and the one that has most of it.
template <typename Of>
std::pair<double, const PrefixTotals*> SumOver(const Snapshot& job, Of of) {
  Duration sum{};
  for (const PrefixTotals& prefix : job.prefixes) sum += of(prefix);
  return {Seconds(sum), &*std::ranges::max_element(job.prefixes, {}, of)};
}

// The causes in a prefix's net time (priced_net.cc). Gives the seconds that none has charged.
double ChargeNet(Bill& bill, const PrefixTotals& prefix, bool is_main);

}  // namespace steptare::internal
