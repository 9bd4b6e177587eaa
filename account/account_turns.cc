// Turns: how the account passes from one thread to another.
#include <pthread.h>

#include <thread>

#include "account/account.h"
#include "base/process/thread_id.h"

namespace steptare::internal {

// A thread_local would expire before exit()'s handlers too.
std::weak_ptr<void> Account::ThisThreadsLife() {
  using Life = std::shared_ptr<char>;
  static const pthread_key_t kKey = [] {
    pthread_key_t key{};
    pthread_key_create(&key, [](void* life) { delete static_cast<Life*>(life); });
    return key;
  }();
  if (pthread_getspecific(kKey) == nullptr) pthread_setspecific(kKey, new Life(new char));
  return *static_cast<Life*>(pthread_getspecific(kKey));
}

Account::Gate::Gate(Account& account) : account_(account) {
  const void* holder = nullptr;
  for (int tries = 0; passed_ && !account.gate_.compare_exchange_strong(holder, ThisThread());) {
    passed_ =
        std::exchange(holder, nullptr) != ThisThread() && !account.Forked() && ++tries < kPatience;
    std::this_thread::sleep_for(kPause);
  }
}

bool Account::Admit(ScopeId through) {
  const bool unowned = owner_alive_.expired();
  // That load is relaxed, and an owner that has ended may have made its last change without the
  // gate.
  std::atomic_thread_fence(std::memory_order_acquire);
  // Only the hot path locks without the gate, so this is a handler that has interrupted it.
  if (sequence_.load(std::memory_order_relaxed) % 2 != 0) return false;
  if (IsOwner() && !unowned) return true;
  const bool invited = (through != 0 && through == ledger_.Innermost()) ||
                       (serial_ && (through == kAnyScope || opener_ == ThisThread()));
  if (!unowned && !invited && ledger_.InLoopOrStep()) return false;
  try {
    owner_alive_ = ThisThreadsLife();
  } catch (const std::bad_alloc&) {
    return false;
  }
  owner_ = ThisThread();
  // Also for the same pointer, which a new thread takes over from an old one.
  owner_id_ = ThreadId();
  return true;
}

// Readers count the gate as locked, and taking it was a fence. So one that has extended the scope
// that is about to end has seen the lock before the clock is read here.
void Account::BeginChange() {
  Lock();
  const unsigned attention = attention_;
  if ((attention & kSpansWaiting) != 0) {
    attention_ &= ~kSpansWaiting;
    spans_.Drain(ledger_, *this, details_);
  }
  ledger_.Advance(ReadClock() - start_);
  if ((attention & kCopyWanted) != 0) {
    reader_.HandOver(ledger_);
    attention_ &= ~kCopyWanted;
  }
}

bool Account::TakeOver(ScopeId through) noexcept {
  const Gate gate(*this);
  return gate && Admit(through);
}

bool Account::Refuse() noexcept {
  if (finished()) return false;
  Fault(ErrorKind::kSecondThread,
        "a second thread tried to record while another was in a loop or step, and was ignored: "
        "give each loop that runs at the same time its own run");
  return false;
}

bool Account::OnLoopThread() const {
  return IsOwner() || (creator_ == ThisThread() && ledger_.Innermost() == 0);
}

}  // namespace steptare::internal
