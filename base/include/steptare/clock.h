// The time source of a run. Any thread may read a clock or advance a manual one.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace steptare {

using Duration = std::chrono::nanoseconds;

inline double Seconds(Duration duration) { return static_cast<double>(duration.count()) / 1e9; }

// Replaces std::chrono::steady_clock, which a run reads by default.
class Clock {
 public:
  virtual ~Clock() = default;
  // Time since any fixed point. It must never go back.
  virtual Duration Now() const noexcept = 0;
};

// A clock that moves only when told to, for tests with exact values. It starts at zero.
class ManualClock final : public Clock {
 public:
  Duration Now() const noexcept override { return Duration(now_.load()); }
  // Rounds to the nanosecond. Throws std::invalid_argument for a negative or non-finite time.
  void Advance(std::chrono::duration<long double> time);

 private:
  std::atomic<std::int64_t> now_{0};
};

}  // namespace steptare
