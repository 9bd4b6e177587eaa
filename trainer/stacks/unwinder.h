// The return addresses of a blocked thread, by libunwind's interface for other processes.
//
// The kernel tells where such a thread stands, and all else is copied from memory. A thread that is
// running has no such record. One thread at a time.
#pragma once

#include <string>
#include <vector>

#include "trainer/stacks/binaries.h"

struct unw_addr_space;

namespace steptare::internal {

struct Unwound {
  // The innermost first. Each lies inside the instruction that the function is at.
  std::vector<Address> code;
  std::string gap;  // As that of Frames.
};

class Unwinder {
 public:
  // Loads libunwind. That takes the loader's lock, so call it before the job can hang.
  static void Load();

  Unwinder(const Memory& memory, Binaries& binaries);
  ~Unwinder();
  Unwinder(const Unwinder&) = delete;
  Unwinder& operator=(const Unwinder&) = delete;

  Unwound Unwind(pid_t thread);

 private:
  struct Walk;
  Unwound UnwindFrom(Address stack_pointer, Address program_counter);

  const Memory& memory_;
  Binaries& binaries_;
  Pages code_;  // Of binaries, which do not change.
  unw_addr_space* space_ = nullptr;
};

}  // namespace steptare::internal
