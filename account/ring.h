// A bounded queue from one producer to one consumer, with no lock and no allocation.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

namespace steptare::internal {

template <typename T>
class Ring {
 public:
  explicit Ring(std::int64_t capacity) : slots_(capacity) {}

  // For the producer. Push needs room.
  std::int64_t Room() const {
    return std::ssize(slots_) - (end() - begin_.load(std::memory_order_acquire));
  }
  void Push(T item) {
    const std::int64_t position = end();
    (*this)[position] = std::move(item);
    end_.store(position + 1, std::memory_order_release);
  }

  // For the consumer: the items are at positions from begin() up to end(), until it releases them.
  std::int64_t begin() const { return begin_.load(std::memory_order_relaxed); }
  std::int64_t end() const { return end_.load(std::memory_order_acquire); }
  T& operator[](std::int64_t position) { return slots_[position % std::ssize(slots_)]; }
  void ReleaseBefore(std::int64_t position) { begin_.store(position, std::memory_order_release); }

 private:
  std::vector<T> slots_;
  std::atomic<std::int64_t> begin_{0};
  std::atomic<std::int64_t> end_{0};
};

}  // namespace steptare::internal
