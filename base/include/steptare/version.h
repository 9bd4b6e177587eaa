// The one version number of the library, the command and the Python package.
#pragma once

#include <string_view>

namespace steptare {

inline constexpr std::string_view kVersion = "0.2.0";

}  // namespace steptare
