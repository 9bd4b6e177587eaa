#include "metrics/world/reading.h"

#include <algorithm>

namespace steptare::internal {

Reading Reading::Of(const PrefixTotals& totals, const Reading& earlier) {
  Reading reading = earlier;
  for (Category category : kCategories) reading.time[category] += totals.time[category];
  for (WorkKind kind : kWorkKinds) reading.work[kind] += totals.work[kind];
  for (std::size_t i = 0; i < totals.step_buckets.size(); ++i) {
    reading.step_buckets[i] += totals.step_buckets[i];
  }
  reading.nested += totals.Nested();
  reading.steps += totals.steps;
  reading.step_sum += totals.step_sum;
  return reading;
}

Duration Reading::Net() const {
  return time[Category::kStep] + time[Category::kDataWait] + time[Category::kOther];
}

TimeByCause Reading::Tare() const {
  TimeByCause tare{};
  for (Cause cause : kCauses) {
    tare[cause] = cause == Cause::kNested ? nested : time[CategoryOf(cause)];
  }
  return tare;
}

bool Reading::HasWork() const { return std::ranges::max(work) > 0; }

}  // namespace steptare::internal
