// Values as compact bytes, from one process to another. Pure functions.
//
// A record of the table of fields, and an EnumArray, is a list of tagged entries. The tag comes
// from the entry's name, so a release skips those that it does not know. Any other struct needs a
// function Parts, which ties its members, and both sides must agree on those.
#pragma once

#include <bit>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "account/snapshot/fields.h"

namespace steptare::internal {

constexpr std::uint64_t Tag(std::string_view name) {
  std::uint64_t tag = 0;
  for (const char letter : name) tag = (tag * 131 + letter) % 16381;
  return tag;
}

// As a time, nine years: sums of a few such numbers cannot overflow.
inline constexpr std::uint64_t kLargestOnWire = std::uint64_t{1} << 58;

// Calls `visit(tag, traits, entry, its usual value)` on each entry that is sent.
template <typename Value, typename Visit>
void ForEachTagged(Value& value, const Visit& visit) {
  using Plain = std::remove_const_t<Value>;
  if constexpr (Record<Plain>) {
    static const Plain& usual = *new Plain;
    ForEachField<Plain>([&](const auto& field) {
      visit(Tag(field.key), field.traits, value.*field.member, usual.*field.member);
    });
  } else {
    ForEachEntry(value, [&](std::string_view name, auto& entry) {
      visit(Tag(name), kCounter, entry, std::decay_t<decltype(entry)>{});
    });
  }
}

template <typename Value>
void Put(std::string& out, const Value& value) {
  if constexpr (std::is_integral_v<Value> || std::is_enum_v<Value>) {
    auto rest = static_cast<std::uint64_t>(value);
    for (; rest >= 0x80; rest >>= 7) out += static_cast<char>(rest | 0x80);
    out += static_cast<char>(rest);
  } else if constexpr (std::same_as<Value, double>) {
    Put(out,
        __builtin_bswap64(std::bit_cast<std::uint64_t>(value)));  // A round number is then short.
  } else if constexpr (std::same_as<Value, Duration>) {
    Put(out, value.count());
  } else if constexpr (Record<Value> || ByEnum<Value>) {
    std::vector<std::pair<std::uint64_t, std::string>> entries;
    ForEachTagged(value, [&](std::uint64_t tag, unsigned, const auto& entry, const auto& usual) {
      if (entry != usual) Put(entries.emplace_back(tag, "").second, entry);
    });
    Put(out, entries);
  } else if constexpr (Optional<Value>) {
    Put(out, value.has_value());
    if (value) Put(out, *value);
  } else if constexpr (std::same_as<Value, std::string>) {
    Put(out, value.size());
    out += value;
  } else if constexpr (requires(Value list) { list.clear(); }) {
    Put(out, value.size());
    for (const auto& item : value) Put(out, item);
  } else if constexpr (requires { std::tuple_size<Value>::value; }) {
    std::apply([&](const auto&... parts) { (Put(out, parts), ...); }, value);
  } else {
    Put(out, Parts(const_cast<Value&>(value)));
  }
}

inline void RequireOnWire(bool holds) {
  if (!holds) throw std::invalid_argument("it is damaged");
}

// Takes a value off the front of `in`. Throws std::invalid_argument for what Put did not write.
template <typename Value>
void Take(std::string_view& in, Value& value, unsigned traits = 0) {
  const auto take = [&]<typename Other>(Other other) { return Take(in, other, traits), other; };
  if constexpr (std::same_as<Value, std::uint64_t>) {
    value = 0;
    for (int shift = 0, byte = 0x80; byte >= 0x80; shift += 7, in.remove_prefix(1)) {
      RequireOnWire(!in.empty() && shift < 64);
      byte = static_cast<unsigned char>(in.front());
      value |= static_cast<std::uint64_t>(byte & 0x7F) << shift;
    }
  } else if constexpr (std::is_integral_v<Value> || std::is_enum_v<Value>) {
    const std::uint64_t bits = take(std::uint64_t{});
    std::uint64_t most = sizeof(Value) < 8 ? INT32_MAX : kLargestOnWire;
    if ((traits & kDate) != 0) most = INT64_MAX;
    if constexpr (std::same_as<Value, Outcome>) most = kOutcomes.size() - 1;
    RequireOnWire(bits <= most || ((traits & kSigned) != 0 && -bits <= most));
    value = static_cast<Value>(bits);
  } else if constexpr (std::same_as<Value, double>) {
    value = std::bit_cast<double>(__builtin_bswap64(take(std::uint64_t{})));
    RequireOnWire((traits & kCounter) == 0 || (value >= 0 && value < 1e60));
  } else if constexpr (std::same_as<Value, Duration>) {
    value = Duration(take(std::int64_t{}));
  } else if constexpr (Record<Value> || ByEnum<Value>) {
    for (std::int64_t left = take(std::int64_t{}); left > 0; --left) {
      const std::uint64_t given = take(std::uint64_t{});
      std::string_view bytes = take(std::string_view());
      ForEachTagged(value, [&](std::uint64_t tag, unsigned its, auto& entry, const auto&) {
        if (tag == given) Take(bytes, entry, its);
      });
    }
  } else if constexpr (Optional<Value>) {
    if (take(false)) Take(in, value.emplace(), traits | kCounter);
  } else if constexpr (std::convertible_to<Value, std::string_view>) {
    const std::uint64_t size = take(std::uint64_t{});
    RequireOnWire(size <= in.size());
    value = in.substr(0, size);
    in.remove_prefix(size);
  } else if constexpr (requires { value.clear(); }) {
    for (std::int64_t left = take(std::int64_t{}); left > 0; --left) {
      if constexpr (Map<Value>)
        Take(in, value[take(typename Value::key_type())], traits);
      else
        Take(in, value.emplace_back(), traits);
    }
  } else if constexpr (requires { std::tuple_size<Value>::value; }) {
    std::apply([&](auto&... parts) { (Take(in, parts, traits), ...); }, value);
  } else {
    take(Parts(value));
  }
}

}  // namespace steptare::internal
