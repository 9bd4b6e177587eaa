// The median of the latest few values.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

namespace steptare::internal {

template <typename Value>
class Usual {
 public:
  void Add(Value value) { values_[count_++ % values_.size()] = value; }
  std::size_t count() const { return count_; }

  // Of an even number, the lower.
  Value Or(Value otherwise) const {
    if (count_ == 0) return otherwise;
    auto sorted = values_;
    const auto size = static_cast<std::ptrdiff_t>(std::min(count_, values_.size()));
    const auto middle = sorted.begin() + (size - 1) / 2;
    std::nth_element(sorted.begin(), middle, sorted.begin() + size);
    return *middle;
  }

 private:
  std::array<Value, 5> values_{};
  std::size_t count_ = 0;
};

}  // namespace steptare::internal
