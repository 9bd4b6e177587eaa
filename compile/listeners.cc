#include "compile/listeners.h"

#include <pthread.h>

#include <mutex>
#include <utility>

namespace steptare::internal {
namespace {

enum class Test { kNone, kRunning, kPassed };
thread_local Test test_state = Test::kNone;

// Held across fork, so that the child does not inherit it locked by a thread it lacks.
std::unique_lock<std::mutex> Lock() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return std::unique_lock(mutex);
}

}  // namespace

bool Watchers::Add(std::shared_ptr<const CompileSink> sink) {
  const auto lock = Lock();
  if (sinks_.empty() && !install_()) return false;
  sinks_.push_back(std::move(sink));
  return true;
}

void Watchers::Remove(const std::shared_ptr<const CompileSink>& sink) {
  const auto lock = Lock();
  if (std::erase(sinks_, sink) > 0 && sinks_.empty()) uninstall_();
}

Watchers::Sinks Watchers::sinks() const {
  const auto lock = Lock();
  return sinks_;
}

bool Watchers::SelfTest(const std::function<void()>& test) {
  test_state = Test::kRunning;
  try {
    test();
  } catch (const std::exception&) {
    test_state = Test::kRunning;
  }
  return std::exchange(test_state, Test::kNone) == Test::kPassed;
}

bool Watchers::UnderTest(bool passes) {
  if (test_state == Test::kNone) return false;
  if (passes) test_state = Test::kPassed;
  return true;
}

}  // namespace steptare::internal
