// The address that a user asks to be served on. Pure functions.
#pragma once

#include <string>
#include <string_view>

namespace steptare::internal {

struct ListenAddress {
  std::string host;  // A name or a numeric address, with no brackets.
  int port = 0;

  // HOST:PORT, with brackets around an IPv6 host.
  std::string Text() const;
  // For a numeric host.
  bool IsLoopback() const { return host.starts_with("127.") || host == "::1"; }
};

// Throws std::invalid_argument, with what would work.
ListenAddress ParseListenAddress(std::string_view text);

}  // namespace steptare::internal
