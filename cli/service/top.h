// `steptare top`: the list of runs in a terminal.
#pragma once

#include <string>
#include <vector>

namespace steptare::internal {

// Of folders, or of one endpoint's URL. Prints plain text once if asked to, or into a pipe.
// Throws std::exception for bad input.
void Top(const std::vector<std::string>& places, bool once);

}  // namespace steptare::internal
