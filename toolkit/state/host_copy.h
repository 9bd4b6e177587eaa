// Copies many ranges of host memory as one job that threads can share evenly.
#pragma once

#include <cstddef>
#include <vector>

namespace steptare {

class HostCopy {
 public:
  // False in the child of a fork, where OpenMP may wait for good for threads that stayed behind.
  static bool HasThreadPool();

  void Reserve(size_t ranges);
  void Add(void* to, const void* from, size_t bytes);
  size_t bytes() const { return ends_.empty() ? 0 : ends_.back(); }

  // Copies bytes [begin, end) of all ranges laid end to end. Threads may run disjoint parts.
  void Run(size_t begin, size_t end) const;

 private:
  struct Range {
    char* to;
    const char* from;
  };
  std::vector<Range> ranges_;
  std::vector<size_t> ends_;
};

}  // namespace steptare
