#include "base/process/standard_error.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <string>

#include "base/process/blocked_signals.h"

namespace steptare {
namespace {

constexpr std::string_view kWipeLine = "\r\x1b[K";
std::atomic<bool> status_showing{false};

void Write(std::string_view text) {
  // A job that has closed its standard error gets the number for the next file that it opens.
  if (fcntl(STDERR_FILENO, F_GETFD) != 0) return;
  const BlockedSignals blocked({SIGPIPE});
  while (!text.empty()) {
    const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
    if (written < 0 && errno == EINTR) continue;
    // A message of ours to a pipe that nobody reads must not end the job.
    if (const timespec at_once{}; written < 0 && errno == EPIPE)
      sigtimedwait(&blocked.signals(), nullptr, &at_once);
    if (written <= 0) return;
    text.remove_prefix(written);
  }
}

}  // namespace

void WriteLine(std::string_view line) {
  Write(std::string(status_showing.exchange(false) ? kWipeLine : "").append(line).append("\n"));
}

void ShowStatus(std::string_view status) {
  status_showing = true;
  Write(std::string(kWipeLine).append(status));
}

}  // namespace steptare
