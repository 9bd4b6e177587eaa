// Patterns over dotted names: `*` is any text, dots included, and `?` is any one byte.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace steptare {

bool Matches(std::string_view pattern, std::string_view name);

// The three names that take the fewest edits to match, nearest first, as "'a', 'b', 'c'".
std::string NearMatches(std::string_view pattern, const std::vector<std::string>& names);

}  // namespace steptare
