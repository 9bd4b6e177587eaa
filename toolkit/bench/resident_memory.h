// The peak resident size of this process, from Linux.
#pragma once

#include <malloc.h>
#include <sys/resource.h>

#include <cstdint>
#include <fstream>

#include "base/process/proc.h"

namespace steptare::internal {

// Starts a new peak from what is in use now, so that loading and compiling do not count. Where the
// kernel cannot, the peak stays that of the process's life.
inline void ResetPeakResidentBytes() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  std::ofstream("/proc/self/clear_refs") << "5";
}

inline std::int64_t PeakResidentBytes() {
  if (const auto kib = NumberAfter(TextOfFile("/proc/self/status"), "VmHWM:")) return *kib * 1024;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace steptare::internal
