// Appends JSON to a string, whatever the locale. An object is complete after every call.
#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <string>
#include <string_view>

#include "account/snapshot/fields.h"
#include "base/text/text.h"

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

// Text that is JSON already.
struct RawJson {
  std::string text;
};
inline void AppendJson(std::string& out, const RawJson& json) { out += json.text; }

// Also maps, lists, optional values and the records of account/snapshot/fields.h.
template <typename Value>
  requires(!std::is_arithmetic_v<Value> && !std::convertible_to<Value, std::string_view>)
void AppendJson(std::string& out, const Value& value);

class JsonObject {
 public:
  explicit JsonObject(std::string& out) : out_(out) { out_ += "{}"; }

  // A function that takes a JsonObject& stands for the object that it fills.
  template <typename Value>
  JsonObject& Add(std::string_view key, const Value& value) {
    out_.pop_back();
    if (out_.back() != '{') out_ += ',';
    AppendJson(out_, key);
    out_ += ':';
    AppendJson(out_, value);
    out_ += '}';
    return *this;
  }

  // Leaves out a value that is zero, false or empty.
  template <typename Value>
  JsonObject& AddIfSet(std::string_view key, const Value& value) {
    return value == Value{} ? *this : Add(key, value);
  }

 private:
  std::string& out_;
};

// Leaves out what is empty, and the details that are as `before`.
template <Record Owner>
void AddFields(JsonObject& object, const Owner& owner, const Owner* before = nullptr) {
  static const Owner& usual = *new Owner;
  ForEachField<Owner>([&](const auto& field) {
    const auto& value = owner.*field.member;
    const Owner& known = before != nullptr && field.Is(kDetail) ? *before : usual;
    if (field.Is(kAlways) || value != known.*field.member) object.Add(field.key, value);
  });
}

template <typename Value>
  requires(!std::is_arithmetic_v<Value> && !std::convertible_to<Value, std::string_view>)
void AppendJson(std::string& out, const Value& value) {
  if constexpr (std::invocable<Value, JsonObject&>) {
    JsonObject object(out);
    value(object);
  } else if constexpr (Record<Value>) {
    AppendJson(out, [&](JsonObject& object) { AddFields(object, value); });
  } else if constexpr (Map<Value> || ByEnum<Value>) {
    JsonObject object(out);
    ForEachEntry(value, [&](std::string_view name, const auto& entry) {
      ByEnum<Value> ? object.AddIfSet(name, entry) : object.Add(name, entry);
    });
  } else if constexpr (std::is_enum_v<Value>) {
    AppendJson(out, Name(value));
  } else if constexpr (Optional<Value>) {
    value ? AppendJson(out, *value) : void(out += "null");
  } else {
    out += '[';
    for (const auto& item : value) {
      if (out.back() != '[') out += ',';
      AppendJson(out, item);
    }
    out += ']';
  }
}

// For people too: an entry on each line.
template <typename Value>
[[gnu::visibility("hidden")]] std::string IndentedJson(const Value& value) {
  std::string json;
  std::string out;
  AppendJson(json, value);
  std::string line = "\n";
  for (std::size_t i = 0, quoted = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (quoted == 0 && (c == '}' || c == ']')) out += line.erase(line.size() - 2);
    out += c;
    if (c == '\\') out += json[++i];
    if (c == '"') quoted ^= 1;
    if (quoted != 0) continue;
    if (c == '{' || c == '[') line += "  ";
    if (c == '{' || c == '[' || c == ',' || c == ':') out += c == ':' ? " " : line;
  }
  return out + '\n';
}

}  // namespace steptare::internal
