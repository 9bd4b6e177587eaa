// A short stand-in for a text. A pure function.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace steptare::internal {

// Eight hexadecimal digits of FNV-1a: the same in every process and release.
inline std::string Digest(std::string_view text) {
  std::uint32_t digest = 2166136261U;
  for (const unsigned char byte : text) digest = (digest ^ byte) * 16777619U;
  std::string digits;
  for (int shift = 28; shift >= 0; shift -= 4) digits += "0123456789abcdef"[digest >> shift & 15];
  return digits;
}

}  // namespace steptare::internal
