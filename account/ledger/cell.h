// A word that one thread writes while others copy it under a sequence lock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace steptare::internal {

// Stores are atomic for the sake of the copiers. So are loads of whole numbers, at which a thread
// may look just as it loses the account to another.
template <typename T>
class Cell {
  static_assert(sizeof(T) == sizeof(std::uint64_t));

 public:
  constexpr Cell() = default;
  Cell(const Cell&) = delete;
  Cell& operator=(const Cell& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    *this = static_cast<T>(other);
    return *this;
  }
  Cell& operator=(T value) {
    __atomic_store(&value_, &value, __ATOMIC_RELAXED);
    return *this;
  }
  void operator+=(T amount) { *this = value_ + amount; }
  void operator-=(T amount) { *this = value_ - amount; }
  operator T() const {
    if constexpr (std::is_integral_v<T>) return __atomic_load_n(&value_, __ATOMIC_RELAXED);
    return value_;
  }

 private:
  T value_{};
};

using Int = Cell<std::int64_t>;

// Copies an object made of cells. The result may be torn: the caller checks its sequence lock.
inline void CopyCells(const void* from, void* to, std::size_t bytes) {
  using Word [[gnu::may_alias]] = std::uint64_t;
  for (std::size_t i = 0; i < bytes / sizeof(Word); ++i) {
    static_cast<Word*>(to)[i] =
        __atomic_load_n(static_cast<const Word*>(from) + i, __ATOMIC_RELAXED);
  }
}

}  // namespace steptare::internal
