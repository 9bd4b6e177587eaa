// Misuse and faults, which are counted instead of thrown. Any thread may call it.
#pragma once

#include <atomic>
#include <concepts>
#include <new>

#include "steptare/logging.h"
#include "steptare/snapshot.h"

namespace steptare::internal {

class Faults {
 public:
  void Count(ErrorKind kind, std::int64_t times = 1) noexcept { counts_[kind] += times; }

  // Counts, and logs the first of its kind. `message` is called for that one alone.
  template <std::invocable Message>
  void Fault(ErrorKind kind, Message message) noexcept try {
    Count(kind);
    if (logged_[kind].exchange(true)) return;
    Log(LogLevel::kWarning,
        std::string(message()).append(" (said once; counted as ").append(Name(kind)) + ')');
  } catch (const std::bad_alloc&) {
    // Counted above; with no memory for the message, it is ignored.
  }
  void Fault(ErrorKind kind, std::string_view message) noexcept {
    Fault(kind, [&] { return message; });
  }

  void FillErrors(Snapshot& snapshot) const {
    for (std::size_t i = 0; i < counts_.size(); ++i) snapshot.errors.at(i) = counts_.at(i);
  }

 private:
  EnumArray<ErrorKind, std::atomic<std::int64_t>, kErrorKindNames.size()> counts_{};
  EnumArray<ErrorKind, std::atomic<bool>, kErrorKindNames.size()> logged_{};
};

}  // namespace steptare::internal
