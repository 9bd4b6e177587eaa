#include "metrics/process/standard_error.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <string>

namespace steptare {
namespace {

constexpr std::string_view kWipeLine = "\r\x1b[K";
std::atomic<bool> status_showing{false};

void Write(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
    if (written < 0 && errno == EINTR) continue;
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
