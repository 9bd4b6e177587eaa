#include "toolkit/prepare/name_pattern.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/text/text.h"

namespace steptare {
namespace {

// The edit distance, in which a wildcard takes its text for nothing.
size_t Edits(std::string_view pattern, std::string_view name) {
  std::vector<size_t> row(name.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char wanted : pattern) {
    size_t diagonal = row[0];
    row[0] += wanted != '*';
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t above = row[i];
      const bool differs = wanted != '?' && wanted != name[i - 1];
      row[i] = wanted == '*' ? std::min(above, row[i - 1])
                             : std::min({above + 1, row[i - 1] + 1, diagonal + differs});
      diagonal = above;
    }
  }
  return row.back();
}

}  // namespace

bool Matches(std::string_view pattern, std::string_view name) {
  size_t in_pattern = 0;
  size_t in_name = 0;
  size_t after_star = 0;  // Where to try again; 0 until there was a star.
  size_t star_took_to = 0;
  while (in_name < name.size()) {
    const bool more = in_pattern < pattern.size();
    if (more && pattern[in_pattern] == '*') {
      after_star = ++in_pattern;
      star_took_to = in_name;
    } else if (more && (pattern[in_pattern] == '?' || pattern[in_pattern] == name[in_name])) {
      ++in_pattern;
      ++in_name;
    } else if (after_star != 0) {
      in_pattern = after_star;
      in_name = ++star_took_to;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', in_pattern) == std::string_view::npos;
}

std::string NearMatches(std::string_view pattern, const std::vector<std::string>& names) {
  // A pattern that leaves out the start of a name, as "query" does, is one slip and not many.
  const std::string as_suffix = "*." + std::string(pattern);
  std::vector<std::tuple<size_t, size_t, size_t>> ranked;
  ranked.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    ranked.emplace_back(std::min(Edits(pattern, names[i]), 1 + Edits(as_suffix, names[i])),
                        std::ranges::count(names[i], '.'), i);
  }
  std::ranges::sort(ranked);
  std::string text;
  for (size_t i = 0; i < ranked.size() && i < 3; ++i) {
    text += (i == 0 ? "'" : ", '") + Printable(names[std::get<2>(ranked[i])]) + "'";
  }
  return text.empty() ? "none" : text;
}

}  // namespace steptare
