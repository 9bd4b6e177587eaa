// The ranks' endpoints in the format of Prometheus's file-based service discovery.
#pragma once

#include <span>
#include <string>

namespace steptare::internal {

// A bound HOST:PORT as other hosts can reach it: a wildcard is replaced by this host's name.
std::string ReachableAddress(const std::string& bound);

// JSON. What is no HOST:PORT is left out.
std::string TargetsText(std::span<const std::string> addresses);

}  // namespace steptare::internal
