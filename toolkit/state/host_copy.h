// Copies many ranges of host memory as one job that threads can share evenly.
#pragma once

#include <cstddef>
#include <vector>

namespace steptare {

class HostCopy {
 public:
  // False in the child of a fork, where OpenMP may wait for good for threads that stayed behind.
  static bool HasThreadPool();

  void Reserve(size_t ranges) { ranges_.reserve(ranges); }
  void Add(void* to, const void* from, size_t bytes);
  size_t bytes() const { return ranges_.empty() ? 0 : ranges_.back().end; }

  // Copies bytes [begin, end) of all ranges laid end to end. Threads may run disjoint parts.
  void Run(size_t begin, size_t end) const;

 private:
  struct Range {
    char* to;
    const char* from;
    size_t end;  // The bytes of this range and of all before it.
  };
  std::vector<Range> ranges_;
};

}  // namespace steptare
