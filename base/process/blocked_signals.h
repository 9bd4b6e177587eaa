// While one lives, the calling thread takes no signals, and neither do the threads that it starts.
// That leaves the host's signals to the host's threads.
#pragma once

#include <pthread.h>

#include <csignal>
#include <initializer_list>

namespace steptare {

class BlockedSignals {
 public:
  BlockedSignals() {
    sigfillset(&blocked_);
    // A crash handler must still see these. abort() unblocks its own signal.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked_, fault);
    pthread_sigmask(SIG_BLOCK, &blocked_, &before_);
  }
  explicit BlockedSignals(std::initializer_list<int> only) {
    sigemptyset(&blocked_);
    for (const int signal : only) sigaddset(&blocked_, signal);
    pthread_sigmask(SIG_BLOCK, &blocked_, &before_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;

  const sigset_t& signals() const { return blocked_; }

 private:
  sigset_t blocked_{};
  sigset_t before_{};
};

}  // namespace steptare
