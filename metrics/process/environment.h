// The process's environment variables.
#pragma once

#include <cstdlib>
#include <string>

namespace steptare::internal {

// Empty if it is not set.
inline std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace steptare::internal
