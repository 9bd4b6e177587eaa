// The narrow buckets of PrefixTotals::step_times: 32 of equal width for each power of two of
// nanoseconds, from 2^6 to 2^44. They are part of the log's format.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace steptare::internal {

inline constexpr std::int64_t kStepTimeBuckets = std::int64_t{38} * 32;
inline constexpr int kStepTimeShift = 47;  // Leaves a double's exponent and five more bits.
inline constexpr std::int64_t kFirstStepTime = std::bit_cast<std::int64_t>(64.0) >> kStepTimeShift;
inline constexpr std::int64_t kLongestStepTime = (std::int64_t{1} << 44) - 1;

// For a time of at most kLongestStepTime.
inline std::int64_t StepTimeBucket(std::int64_t nanoseconds) {
  const auto time = static_cast<double>(std::max<std::int64_t>(nanoseconds, 64));
  return (std::bit_cast<std::int64_t>(time) >> kStepTimeShift) - kFirstStepTime;
}

inline double MiddleOfStepTimeBucket(std::int64_t bucket) {
  bucket = std::clamp<std::int64_t>(bucket, 0, kStepTimeBuckets - 1);
  return std::bit_cast<double>((2 * (bucket + kFirstStepTime) + 1) << (kStepTimeShift - 1));
}

}  // namespace steptare::internal
