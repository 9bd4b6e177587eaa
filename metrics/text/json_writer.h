// Appends JSON to a string, whatever the locale. An object is complete after every call.
#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <string>
#include <string_view>

#include "steptare/clock.h"
#include "steptare/text.h"

namespace steptare::internal {

inline void AppendJson(std::string& out, std::string_view text) {
  out += '"';
  for (const char byte : ValidUtf8(text)) {
    if (static_cast<unsigned char>(byte) < 0x20) {
      out += {'\\', 'u', '0', '0', "01"[byte >> 4], "0123456789abcdef"[byte & 15]};
    } else {
      if (byte == '"' || byte == '\\') out += '\\';
      out += byte;
    }
  }
  out += '"';
}

// JSON has no number that is not finite, so those are strings.
inline void AppendJson(std::string& out, double value) {
  if (!std::isfinite(value)) {
    AppendJson(out, std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
  } else if (std::abs(value) < 1e15) {
    out += Shortest(value);
  } else {
    // Many parsers refuse a run of digits that does not fit 64 bits.
    std::array<char, 32> digits{};
    char* const first = digits.data();
    out.append(
        first,
        std::to_chars(first, first + digits.size(), value, std::chars_format::scientific).ptr);
  }
}

template <std::integral Integer>
void AppendJson(std::string& out, Integer value) {
  if constexpr (std::same_as<Integer, bool>) {
    out += value ? "true" : "false";
  } else {
    out += std::to_string(value);
  }
}

inline void AppendJson(std::string& out, Duration time) { AppendJson(out, time.count()); }

template <typename Value, std::size_t N>
void AppendJson(std::string& out, const std::array<Value, N>& values) {
  for (std::size_t i = 0; i < N; ++i) {
    out += i == 0 ? '[' : ',';
    AppendJson(out, values[i]);
  }
  out += ']';
}

class JsonObject {
 public:
  explicit JsonObject(std::string& out) : out_(out) { out_ += "{}"; }

  // Calls `write`, which appends the value to the string.
  template <std::invocable Write>
  JsonObject& Raw(std::string_view key, const Write& write) {
    out_.pop_back();
    if (!empty_) out_ += ',';
    empty_ = false;
    AppendJson(out_, key);
    out_ += ':';
    write();
    out_ += '}';
    return *this;
  }

  template <typename Value>
  JsonObject& Add(std::string_view key, const Value& value) {
    return Raw(key, [&] { AppendJson(out_, value); });
  }

  // Leaves out a value that is zero, false or empty.
  template <typename Value>
  JsonObject& AddIfSet(std::string_view key, const Value& value) {
    return value == Value{} ? *this : Add(key, value);
  }

  // Calls `fill` with the inner object.
  template <std::invocable<JsonObject&> Fill>
  JsonObject& Object(std::string_view key, const Fill& fill) {
    return Raw(key, [&] {
      JsonObject inner(out_);
      fill(inner);
    });
  }

 private:
  std::string& out_;
  bool empty_ = true;
};

}  // namespace steptare::internal
