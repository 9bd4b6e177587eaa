#include "steptare/clock.h"

#include <cmath>
#include <limits>
#include <stdexcept>

#include "base/text/text.h"

namespace steptare {

void ManualClock::Advance(std::chrono::duration<long double> time) {
  const long double nanoseconds = time.count() * 1e9L;
  const auto room = static_cast<long double>(std::numeric_limits<std::int64_t>::max() - now_);
  if (!(nanoseconds >= 0 && nanoseconds <= room)) {
    throw std::invalid_argument("cannot advance a clock by " +
                                Shortest(static_cast<double>(time.count())) +
                                " s: give zero or more, and under 292 years in all");
  }
  now_ += std::llround(nanoseconds);
}

}  // namespace steptare
