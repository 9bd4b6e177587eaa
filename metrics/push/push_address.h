// The address of a Pushgateway, and of a run's group in it. Pure functions.
#pragma once

#include <string>
#include <string_view>

#include "steptare/snapshot.h"

namespace steptare::internal {

struct PushAddress {
  // With a scheme, and with no credentials or closing slash: fit to show.
  std::string url;
  // USER:PASSWORD with its percent escapes decoded, or empty.
  std::string credentials;
};

// Throws std::invalid_argument, whose message holds no password.
PushAddress ParsePushAddress(std::string_view text);

// What follows the gateway's address. Any name is one segment of it, and comes out unchanged.
std::string GroupPath(std::string_view job, const Identity& identity);

}  // namespace steptare::internal
