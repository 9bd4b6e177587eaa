// The process's environment variables and arguments.
#pragma once

#include <charconv>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

namespace steptare::internal {

// Empty if it is not set.
inline std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Empty unless all of the text is one number of that type.
template <typename Number>
[[gnu::visibility("hidden")]] std::optional<Number> ParseNumber(std::string_view text,
                                                                auto... base) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

// As exec takes arguments and variables: with a null pointer at the end.
inline std::vector<char*> Pointers(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (std::size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
  return pointers;
}

}  // namespace steptare::internal
