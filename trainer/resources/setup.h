// What a run is set up with, as far as C++ can tell. It never reads the environment.
#pragma once

#include <map>
#include <string>

namespace steptare::internal {

std::map<std::string, std::string> DescribeSetup();

}  // namespace steptare::internal
