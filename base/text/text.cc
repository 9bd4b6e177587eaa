#include "base/text/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <locale>

#include "base/text/digest.h"
#include "base/text/format.h"

namespace steptare {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdef";

bool IsContinuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

struct Character {
  std::size_t bytes = 0;  // Zero if the text does not start with valid UTF-8.
  char32_t code = 0;
};

Character FirstCharacter(std::string_view text) {
  if (static_cast<unsigned char>(text[0]) < 0x80) return {1, static_cast<char32_t>(text[0])};
  std::mbstate_t state{};
  const char* end = text.data();
  char32_t code = 0;
  char32_t* filled = &code;
  std::use_facet<std::codecvt<char32_t, char, std::mbstate_t>>(std::locale::classic())
      .in(state, text.data(), text.data() + text.size(), end, &code, &code + 1, filled);
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;  // Older libraries let them pass.
  return {surrogate ? 0 : static_cast<std::size_t>(end - text.data()), code};
}

std::string Escape(std::string_view text, bool (*keep)(char32_t)) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const Character character = FirstCharacter(text);
    const std::string_view bytes = text.substr(0, std::max<std::size_t>(character.bytes, 1));
    if (character.bytes != 0 && keep(character.code)) {
      out += bytes;
    } else {
      for (const unsigned char byte : bytes) {
        out += {'\\', 'x', kHexDigits[byte >> 4], kHexDigits[byte & 15]};
      }
    }
    text.remove_prefix(bytes.size());
  }
  return out;
}

template <typename... Style>
std::string ToChars(double value, Style... format) {
  std::array<char, 400> buffer{};
  const auto result = std::to_chars(buffer.data(), buffer.data() + buffer.size(), value, format...);
  return {buffer.data(), result.ptr};
}

}  // namespace

std::string FormatArguments(fmt::string_view text, fmt::format_args arguments) {
  return fmt::vformat(text, arguments);
}

std::string ValidUtf8(std::string_view text, std::size_t max_bytes) {
  std::string out = Escape(text, [](char32_t code) { return code != 0; });
  if (out.size() <= max_bytes) return out;
  constexpr std::size_t kDigestBytes = 9;
  std::size_t cut = max_bytes - std::min(max_bytes, kDigestBytes);
  while (cut > 0 && IsContinuation(out[cut])) --cut;
  out.resize(cut);
  out += '~' + internal::Digest(text);
  out.resize(std::min(out.size(), max_bytes));
  return out;
}

std::string Printable(std::string_view text) {
  return Escape(text, [](char32_t code) {
    const bool control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    const bool reorders = (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    return !control && !reorders;
  });
}

std::string LowerCase(std::string text) {
  for (char& character : text) {
    if (character >= 'A' && character <= 'Z') character += 'a' - 'A';
  }
  return text;
}

std::string PercentEncoded(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const bool is_plain =
        std::isalnum(c, std::locale::classic()) || c == '-' || c == '_' || c == '.';
    out += is_plain ? std::string(1, c) : Format("%{:02X}", static_cast<unsigned char>(c));
  }
  return out;
}

std::vector<std::string_view> Words(std::string_view text, char separator) {
  std::vector<std::string_view> words;
  for (std::size_t end = 0; !text.empty(); text.remove_prefix(std::min(end + 1, text.size()))) {
    end = std::min(text.find(separator), text.size());
    words.push_back(text.substr(0, end));
  }
  return words;
}

std::string Shortest(double value) {
  const bool whole = std::abs(value) < 1e15 && value == std::trunc(value);
  return whole ? Fixed(value, 0) : ToChars(value);
}

std::string Fixed(double value, int decimals) {
  return ToChars(value, std::chars_format::fixed, decimals);
}

std::string Rounded(double value) {
  const double size = std::abs(value);
  if (!(size >= 1000 && size < 1e12)) return ToChars(value, std::chars_format::general, 4);
  std::string digits = Fixed(size, 0);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return value < 0 ? "-" + digits : digits;
}

}  // namespace steptare
