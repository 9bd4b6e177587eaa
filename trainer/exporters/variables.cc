#include "trainer/exporters/variables.h"

#include <stdexcept>
#include <string_view>

#include "metrics/process/environment.h"
#include "steptare/text.h"

namespace steptare::internal {
namespace {

std::string Lower(std::string text) {
  for (char& character : text) {
    if (character >= 'A' && character <= 'Z') character += 'a' - 'A';
  }
  return text;
}

std::invalid_argument Refusal(const std::string& name, std::string_view value, const char* wanted) {
  return std::invalid_argument(name + " is '" + Printable(ValidUtf8(value, 300)) + "': give " +
                               wanted);
}

}  // namespace

std::optional<std::string> TextSetting(const std::optional<std::string>& given,
                                       const char* variable) {
  if (given) return given;
  std::string value = Variable(variable);
  if (value.empty()) return std::nullopt;
  return value;
}

std::optional<bool> FlagSetting(std::optional<bool> given, const char* variable) {
  const std::optional<std::string> text = TextSetting({}, variable);
  if (given || !text) return given;
  const std::string word = Lower(*text);
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  throw Refusal(variable, *text, "1 or 0");
}

std::optional<Duration> DurationSetting(std::optional<Duration> given, const char* variable) {
  constexpr const char* kWanted = "a number of seconds from 0.001 to 86400";
  const auto fits = [](double seconds) { return seconds >= 0.001 && seconds <= 86400; };
  if (given) {
    if (fits(Seconds(*given))) return given;
    const std::string option = Lower(variable).substr(std::string_view("steptare_").size());
    throw Refusal(option, Shortest(Seconds(*given)), kWanted);
  }
  const std::optional<std::string> text = TextSetting({}, variable);
  if (!text) return std::nullopt;
  const double seconds = ParseNumber<double>(*text).value_or(0);
  if (!fits(seconds)) throw Refusal(variable, *text, kWanted);
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

}  // namespace steptare::internal
