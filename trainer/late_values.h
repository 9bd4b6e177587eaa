// Work and scalars that are still on the device, booked to their step once they arrive. For the
// account's owner. Reading or dropping a value may run any code, these calls included.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "account/account.h"
#include "steptare/device.h"

namespace steptare::internal {

class LateValues {
 public:
  explicit LateValues(Account& account) : account_(account) {}

  // A kind of work, or the name of a scalar; by default of the current step.
  void Add(std::variant<WorkKind, std::string_view> use, std::unique_ptr<LateValue> value,
           std::optional<StepRef> step = {}) noexcept;
  void Collect(bool wait) noexcept {
    while (count_.load(std::memory_order_relaxed) > 0 && BookOldest(wait)) {
    }
  }
  // At the end of the run, from any thread: counts those that are left.
  void GiveUp() noexcept;

 private:
  struct Entry {
    StepRef step;
    std::variant<WorkKind, std::string> use;
    std::unique_ptr<LateValue> value;
  };

  bool BookOldest(bool wait) noexcept;

  Account& account_;
  std::deque<std::shared_ptr<Entry>> waiting_;
  std::atomic<std::int64_t> count_{0};
  // Between steps, a thread in here may lose the account to one that comes in too.
  std::atomic<bool> busy_{false};
};

}  // namespace steptare::internal
