// Users' text and numbers made safe for output, whatever the locale. Pure functions.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace steptare {

// Valid UTF-8 of at most `max_bytes`: each invalid byte and NUL is spelt out as \xNN, and a longer
// text is cut between characters and ends with a digest of the whole, so that it stays distinct.
std::string ValidUtf8(std::string_view text, std::size_t max_bytes = std::string::npos);

// As ValidUtf8, with control characters spelt out too: one line that cannot drive a terminal.
std::string Printable(std::string_view text);

// Of the letters A to Z alone.
std::string LowerCase(std::string text);

// Each byte as %XX, but for ASCII letters, digits and "-_.": fit for a URL or a file's name.
std::string PercentEncoded(std::string_view text);

std::vector<std::string_view> Words(std::string_view text, char separator = ' ');

// The fewest digits that read back as the same number.
std::string Shortest(double value);

std::string Fixed(double value, int decimals);

// About four digits, for people: 0.1234, 12.34, 1,234, 1.234e+15.
std::string Rounded(double value);

}  // namespace steptare
