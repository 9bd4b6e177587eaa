// While one lives, a fork on another thread waits.
//
// A thread of ours holds one around any call that takes a lock which the job uses too, such as the
// dynamic loader's: a child would inherit that lock held, and hang. A fork waits for at most a
// second after the guard was made, so a call that never returns does not stop the job.
#pragma once

#include <atomic>

#include "steptare/clock.h"

namespace steptare::internal {

class ForkGuard {
 public:
  ForkGuard();
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

 private:
  std::atomic<Duration>* slot_ = nullptr;
};

}  // namespace steptare::internal
