#include "base/process/fork_guard.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <thread>
#include <utility>

namespace steptare::internal {
namespace {

constexpr Duration kLongestGuard = std::chrono::seconds(1);
constexpr Duration kGuardPause = std::chrono::microseconds(100);

// For each guard, until when it holds forks up. Zero is a free slot.
std::array<std::atomic<Duration>, 64> guarded_until;
std::atomic<int> forks_under_way{0};

Duration SteadyNow() { return std::chrono::steady_clock::now().time_since_epoch(); }

void AwaitGuards() {
  ++forks_under_way;
  while (std::ranges::any_of(guarded_until, [](auto& until) { return until.load() > SteadyNow(); }))
    std::this_thread::sleep_for(kGuardPause);
}

void ForgetGuards() {
  forks_under_way = 0;
  for (auto& until : guarded_until) until = Duration{};
}

// As the library is loaded: a fork that had already begun would not see a later registration.
[[maybe_unused]] const int kGuardsRegistered =
    pthread_atfork(AwaitGuards, [] { --forks_under_way; }, ForgetGuards);

}  // namespace

ForkGuard::ForkGuard() {
  for (const Duration patience = SteadyNow() + kLongestGuard;;) {
    for (auto& until : guarded_until) {
      Duration unused{};
      if (slot_ == nullptr && until.compare_exchange_strong(unused, SteadyNow() + kLongestGuard))
        slot_ = &until;
    }
    // Each side announces itself before it looks at the other, so one of them gives way.
    if (forks_under_way == 0 || SteadyNow() > patience) return;
    if (slot_ != nullptr) std::exchange(slot_, nullptr)->store({});
    std::this_thread::sleep_for(kGuardPause);
  }
}

ForkGuard::~ForkGuard() {
  if (slot_ != nullptr) slot_->store({});
}

}  // namespace steptare::internal
