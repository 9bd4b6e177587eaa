// Threads of ours inside the job's process.
#pragma once

#include <pthread.h>

#include <future>
#include <thread>
#include <utility>

#include "base/process/blocked_signals.h"
#include "steptare/clock.h"

namespace steptare::internal {

// By this name they are told from the job's.
inline constexpr const char* kOwnThreadName = "steptare";

// It takes none of the job's signals. Throws std::system_error.
template <typename... Call>
std::thread StartThread(Call&&... call) {
  const BlockedSignals blocked;
  std::thread thread(std::forward<Call>(call)...);
  pthread_setname_np(thread.native_handle(), kOwnThreadName);
  return thread;
}

// Makes calls that may never return, each on a thread of its own. While one has not returned no
// other is made, so threads do not pile up. One thread at a time.
class Errands {
 public:
  // Whether `call` was made, and returned in time. It must own all that it uses.
  template <typename Call>
  bool Run(Duration patience, Call call) {
    if (ended_.valid() && ended_.wait_for(Duration{}) != std::future_status::ready) return false;
    std::packaged_task<void()> task(std::move(call));
    ended_ = task.get_future();
    try {
      StartThread(std::move(task)).detach();
    } catch (const std::system_error&) {
      return false;
    }
    return ended_.wait_for(patience) == std::future_status::ready;
  }

 private:
  std::future<void> ended_;
};

}  // namespace steptare::internal
