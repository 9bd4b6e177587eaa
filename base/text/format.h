// fmt::format, compiled once and not in each file. Only sources include this, and none with
// libtorch.
#pragma once

#include <fmt/format.h>

#include <string>

namespace steptare {

[[gnu::visibility("hidden")]] std::string FormatArguments(fmt::string_view text,
                                                          fmt::format_args arguments);

template <typename... Values>
[[gnu::visibility("hidden")]] std::string Format(fmt::format_string<Values...> text,
                                                 Values&&... values) {
  return FormatArguments(text.get(), fmt::make_format_args(values...));
}

}  // namespace steptare
