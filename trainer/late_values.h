// Work and scalars that are still on the device, booked to their step once they arrive.
// For the loop's thread.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "metrics/account/account.h"
#include "steptare/device.h"

namespace steptare::internal {

class LateValues {
 public:
  explicit LateValues(Account& account) : account_(account) {}

  // A kind of work, or the name of a scalar.
  void Add(std::variant<WorkKind, std::string_view> use, std::unique_ptr<LateValue> value) noexcept;
  void Collect(bool wait) noexcept {
    while (!waiting_.empty() && !account_.Forked() && BookOldest(wait)) {
    }
  }

 private:
  struct Entry {
    StepRef step;
    std::variant<WorkKind, std::string> use;
    std::unique_ptr<LateValue> value;
  };

  bool BookOldest(bool wait) noexcept;

  Account& account_;
  std::deque<Entry> waiting_;
};

}  // namespace steptare::internal
