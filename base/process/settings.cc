#include "base/process/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <stdexcept>
#include <string_view>

#include "base/process/environment.h"
#include "base/text/format.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

std::string Trimmed(const std::string& text) {
  constexpr const char* kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  return first == text.npos ? "" : text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

std::string WithHome(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::size_t end = std::min(path.find('/'), path.size());
  std::string home = end == 1 ? Variable("HOME") : "";
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> room{};
  if (end > 1)
    getpwnam_r(path.substr(1, end - 1).c_str(), &entry, room.data(), room.size(), &found);
  if (end == 1 && home.empty()) getpwuid_r(getuid(), &entry, room.data(), room.size(), &found);
  if (found != nullptr) home = found->pw_dir;
  return home.empty() ? path : home + path.substr(end);
}

// A value that the code has `given` goes by its option's name, which is in that of the variable.
std::invalid_argument Refusal(const std::string& variable, bool given, std::string_view value,
                              const char* wanted) {
  const std::string name = given ? LowerCase(variable.substr(variable.find('_') + 1)) : variable;
  return std::invalid_argument(
      Format("{} is '{}': give {}", name, Printable(ValidUtf8(value, 300)), wanted));
}

}  // namespace

std::optional<std::string> TextSetting(const std::optional<std::string>& given,
                                       const char* variable) {
  if (given) return given;
  std::string value = Trimmed(Variable(variable));
  if (value.empty()) return std::nullopt;
  return value;
}

std::string PlaceSetting(const std::optional<std::string>& given, const char* variable,
                         bool is_path) {
  std::string text = Trimmed(TextSetting(given, variable).value_or(""));
  const std::string word = LowerCase(text);
  // As an address, 0 is any free port.
  if (word == "off" || word == "false" || word == "no" || word == "none" ||
      (is_path && word == "0"))
    return "";
  if (!is_path) return text;
  return WithHome(word.starts_with("file:///") ? text.substr(7) : text);
}

std::string DefaultLogFolder() {
  std::string state = Variable("XDG_STATE_HOME");
  if (!state.starts_with('/')) state = WithHome("~/.local/state");
  return state.starts_with('/') ? std::filesystem::path(state + "/steptare/runs").lexically_normal()
                                : "";
}

bool IsRemote(std::string_view path) {
  // A path object has made one slash of the two.
  const std::size_t colon = path.find(":/");
  return colon != path.npos && colon > 1 && path.find('/') > colon;
}

std::optional<bool> FlagSetting(std::optional<bool> given, const char* variable) {
  const std::optional<std::string> text = TextSetting({}, variable);
  if (given || !text) return given;
  const std::string word = LowerCase(*text);
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  throw Refusal(variable, /*given=*/false, *text, "1 or 0");
}

std::optional<Duration> DurationSetting(std::optional<Duration> given, const char* variable) {
  const std::optional<std::string> text =
      given ? Shortest(Seconds(*given)) : TextSetting({}, variable);
  if (!text) return std::nullopt;
  if (const double seconds = ParseNumber<double>(*text).value_or(0);
      seconds >= 0.001 && seconds <= 86400)
    return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
  throw Refusal(variable, given.has_value(), *text, "a number of seconds from 0.001 to 86400");
}

std::optional<double> AmountSetting(std::optional<double> given, const char* variable) {
  const std::optional<std::string> text = given ? Shortest(*given) : TextSetting({}, variable);
  if (!text) return std::nullopt;
  if (const double amount = ParseNumber<double>(*text).value_or(0); amount > 0 && amount <= 1e9)
    return amount;
  throw Refusal(variable, given.has_value(), *text, "a number above zero, such as 2.5, up to 1e9");
}

}  // namespace steptare::internal
