// Prints a benchmark's figures beside their targets, and remembers a miss for the exit status.
#pragma once

#include <malloc.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

namespace steptare::bench {

inline double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

// glibc returns the top of its heap after a step, or not, as the heap happens to lie. That alone
// makes two passes over the same steps differ by a tenth.
inline void KeepFreedMemory() {
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_MMAP_THRESHOLD, 1 << 25);
}

class Targets {
 public:
  void AtMost(const std::string& what, double value, double limit) {
    const bool met = value <= limit;
    missed_ = missed_ || !met;
    std::printf("%-62s %9.3f   target <= %-6g %s\n", what.c_str(), value, limit,
                met ? "met" : "MISSED");
  }
  static void Show(const std::string& what, double value) {
    std::printf("%-62s %9.3f\n", what.c_str(), value);
  }
  int ExitStatus() const { return missed_ ? 1 : 0; }

 private:
  bool missed_ = false;
};

}  // namespace steptare::bench
