// What a run is set up with, as far as C++ can tell. It never reads the environment.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace steptare::internal {

// On one line, with *** for what looks like a secret.
std::string MaskedArguments(const std::vector<std::string>& arguments);

std::map<std::string, std::string> DescribeSetup();

}  // namespace steptare::internal
