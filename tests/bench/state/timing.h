// Wall time of one call, and a ratio beside its target, for the benchmarks of prepare and state.
#pragma once

#include <chrono>
#include <cstdio>

namespace steptare::bench {

template <typename Work>
double Milliseconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

// Returns whether the target is met. A target of 0 is none.
inline bool Report(const char* what, double ratio, bool at_most, double target) {
  const bool met = target == 0 || (at_most ? ratio <= target : ratio >= target);
  std::printf("  %-28s %8.2f", what, ratio);
  if (target != 0) {
    std::printf("   target %s %-5g %s", at_most ? "<=" : ">=", target, met ? "met" : "MISSED");
  }
  std::printf("\n");
  return met;
}

}  // namespace steptare::bench
