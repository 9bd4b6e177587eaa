// A checksum against accidental damage. It is part of the checkpoint format and must not change.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace steptare {

// Each round is a bijection of the sum, so damage within one word always shows.
inline uint64_t Checksum(const void* data, size_t size) {
  uint64_t sum = size;
  const auto mix = [&](size_t offset, size_t count) {
    uint64_t word = 0;
    std::memcpy(&word, static_cast<const char*>(data) + offset, count);
    sum = std::rotl((sum ^ word) * 0x9E3779B97F4A7C15U, 29);
  };
  size_t offset = 0;
  for (; offset + 8 <= size; offset += 8) mix(offset, 8);
  if (offset < size) mix(offset, size - offset);
  return sum;
}

}  // namespace steptare
