#include "base/process/secrets.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "base/process/environment.h"
#include "base/process/proc.h"
#include "base/text/digest.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

constexpr std::string_view kMask = "***";
// These end a URL or a path that stands in a sentence.
constexpr std::string_view kWordEnds = " \t\r\n\"'`<>()[]{}";

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsLetter(char c) { return (c | 32) >= 'a' && (c | 32) <= 'z'; }
bool IsAlphanumeric(char c) { return IsLetter(c) || IsDigit(c); }
bool IsOfAName(char c) {
  return IsAlphanumeric(c) || std::string_view("-_.+~").find(c) != std::string_view::npos;
}

// Such as --hf-token, wandb.apiKey or -p, but not --max_tokens, --tokenizer or --top-p.
bool NamesASecret(std::string_view name) {
  std::string plain = " ";
  for (const char c : name) plain += IsLetter(c) ? static_cast<char>(c | 32) : ' ';
  plain += ' ';
  return name == "-p" ||
         std::ranges::any_of(
             std::array{"token ",     "key ",       "apikey",   "api key", "secret",
                        "passw",      "passphrase", "passcode", " pass ",  "pwd",
                        " pw ",       " pin ",      "otp ",     "auth ",   "authorization",
                        "credential", "webhook",    "cookie",   "bearer",  "dsn ",
                        " sig "},
             [&](const char* word) { return plain.find(word) != plain.npos; });
}

// By its beginning, or by a long run of letters and digits that is no name such as
// Qwen2ForSequenceClassification.
bool LooksLikeAKey(std::string_view word) {
  const bool known =
      std::ranges::any_of(std::array{"hf_", "sk-", "sk_", "ghp_", "gho_", "ghs_", "github_pat_",
                                     "glpat-", "AKIA", "ASIA", "AIza", "xox", "eyJ", "wandb_v1_"},
                          [&](const char* start) { return word.starts_with(start); });
  const auto kind = [](char c) { return IsDigit(c) ? 0 : c < 'a' ? 1 : 2; };
  for (auto run = word.begin(), end = run; run != word.end(); run = end + (end == run ? 1 : 0)) {
    end = std::find_if_not(run, word.end(), IsAlphanumeric);
    if (end - run < 20) continue;
    std::ptrdiff_t changes = 0;
    for (auto c = run + 1; c != end; ++c) changes += kind(*c) != kind(c[-1]) ? 1 : 0;
    if (std::count_if(run, end, IsDigit) >= 3 || 2 * changes >= end - run) return true;
  }
  return known && word.size() >= 12;
}

bool IsNumberOrBoolean(std::string value) {
  value = LowerCase(std::move(value));
  std::erase(value, '_');
  return (value.size() < 20 && ParseNumber<double>(value)) ||
         std::ranges::count(std::array{"true", "false", "yes", "no", "on", "off"}, value) > 0;
}

// One word of a command line. The name is that of the option which the value belongs to.
struct Argument {
  std::string_view shown_name;  // As far as this word has it, with any `=`.
  std::string_view name;
  std::optional<std::string_view> value;
};

std::vector<Argument> Sorted(const std::vector<std::string>& words) {
  std::vector<Argument> arguments;
  std::string_view option;  // That which the next values belong to.
  bool awaits_secret = false;
  for (const std::string_view word : words) {
    const std::string_view name = word.substr(0, word.find('='));
    const std::string_view rest = word.substr(std::min(name.size() + 1, word.size()));
    const bool is_name = !name.empty() && std::ranges::all_of(name, IsOfAName) &&
                         !LooksLikeAKey(name) && !ParseNumber<double>(name) &&
                         (!awaits_secret || word.starts_with("--"));
    awaits_secret = false;
    if (is_name && name != word && (word[0] == '-' || rest.find_first_not_of('=') != rest.npos)) {
      arguments.push_back({word.substr(0, name.size() + 1), name, rest});
      option = {};
    } else if (is_name && word.starts_with('-')) {
      // In -pVALUE the value is joined on, which cannot be told from a long name after one dash.
      const bool is_whole = word.starts_with("--") || word.size() <= 3;
      option = word;
      awaits_secret = NamesASecret(word);
      arguments.push_back(is_whole
                              ? Argument{word, word}
                              : Argument{word.substr(0, 2), word.substr(0, 2), word.substr(2)});
    } else {
      arguments.push_back({"", option, word});
    }
  }
  return arguments;
}

template <typename ShowValue>
std::string CommandLine(const std::vector<std::string>& words, ShowValue show) {
  if (words.empty()) return "";
  std::string line = words[0].substr(words[0].rfind('/') + 1);
  const std::vector<std::string> given(words.begin() + 1, words.end());
  for (const Argument& argument : Sorted(given)) {
    line.append(" ").append(argument.shown_name);
    if (!argument.value) continue;
    line += NamesASecret(argument.name) ? std::string(kMask) : show(argument);
  }
  return line;
}

void MaskUrls(std::string& text) {
  for (std::size_t at = 0; (at = text.find("://", at)) != text.npos;) {
    at += 3;
    // A password may hold brackets and quotes, so the last @ before any space ends it.
    const std::size_t sign = text.rfind('@', text.find_first_of(" \t\r\n?", at));
    if (sign != text.npos && sign > at && text.find(':', at) < text.find('/', at)) {
      text.replace(at, sign - at, kMask);
    } else if (const std::size_t end = text.find_first_of("@/ ", at);
               end != text.npos && text[end] == '@') {
      text.replace(at, end - at, kMask);
    }
    // The path of a webhook is its password.
    const std::size_t end = std::min(text.find_first_of(kWordEnds, at), text.size());
    const std::size_t path = text.find('/', at);
    if (text.find("hook", at) < end && path < end) text.replace(path + 1, end - path - 1, kMask);
  }
  // Also without the host, as HTTP clients quote it.
  for (std::size_t at = 0; (at = text.find('?', at)) != text.npos; ++at) {
    const std::size_t end = std::min(text.find_first_of(kWordEnds, at), text.size());
    const std::size_t start = text.find_last_of(kWordEnds, at) + 1;
    if (text.find('/', start) < at && end > at + 1) text.replace(at + 1, end - at - 1, kMask);
  }
}

// NAME=VALUE, "NAME": "VALUE" and the like, but not "Missing key: weight".
void MaskSettings(std::string& text) {
  for (std::size_t at = 0; (at = text.find_first_of("=:", at)) != text.npos; ++at) {
    const std::size_t name_end = text.find_last_not_of("\"' ", at - 1) + 1;
    std::size_t name = at == 0 ? name_end : std::min(name_end, at);
    while (name > 0 && IsOfAName(text[name - 1])) --name;
    const std::string word = text.substr(name, name_end - name);
    std::size_t value = text.find_first_not_of(' ', at + 1);
    if (at == 0 || value == text.npos || !NamesASecret(word) ||
        (text[at] == ':' && (word == "key" || word == "token") && name_end == at)) {
      continue;
    }
    const bool quoted = text[value] == '"' || text[value] == '\'';
    const std::string ends = quoted ? text.substr(value++, 1) : "&,;\r\n\"')}";
    // A header's value has several words.
    const std::string lower = LowerCase(word);
    const bool is_header =
        text[at] == ':' && (lower.ends_with("authorization") || lower.ends_with("cookie"));
    const std::size_t end = text.find_first_of(quoted || is_header ? ends : ends + " ", value);
    if (end != value) text.replace(value, std::min(end, text.size()) - value, kMask);
  }
}

void MaskKeys(std::string& text) {
  bool follows_bearer = false;
  for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::find_if_not(text.begin() + start, text.end(), IsOfAName) - text.begin();
    const std::string_view word = std::string_view(text).substr(start, end - start);
    if (word.empty()) continue;
    if (!std::exchange(follows_bearer, word == "Bearer") && !LooksLikeAKey(word)) continue;
    text.replace(start, end - start, kMask);
    end = start + kMask.size();
  }
}

}  // namespace

std::vector<std::string> OwnArguments() {
  const std::string command = TextOfFile("/proc/self/cmdline");
  const std::vector<std::string_view> words = Words(command, '\0');
  return {words.begin(), words.end()};
}

std::string MarkedArguments(const std::vector<std::string>& arguments) {
  return CommandLine(arguments, [](const Argument& argument) {
    const std::string value(*argument.value);
    const bool is_plain = value.empty() || (!argument.name.empty() && IsNumberOrBoolean(value));
    return is_plain ? value : "#" + Digest(value).substr(0, 4);
  });
}

std::string MaskedArguments(const std::vector<std::string>& arguments) {
  return CommandLine(arguments, [](const Argument& argument) {
    const std::string value(*argument.value);
    // USER:PASSWORD@HOST
    const bool has_login =
        value.find("://") == value.npos && value.find('@', value.find(':')) != value.npos;
    return has_login ? std::string(kMask) : WithoutSecrets(value);
  });
}

std::vector<std::string> SecretValues(const std::vector<std::string>& arguments,
                                      const std::vector<std::string>& variables) {
  std::vector<std::string> values;
  const auto note = [&](std::string_view name, std::string_view value) {
    // A shorter one would be found in many an innocent word.
    const bool is_folder = name == "PWD" || name == "OLDPWD";
    if (value.size() < 4 || is_folder || !NamesASecret(name) ||
        (!std::ranges::all_of(value, IsDigit) && IsNumberOrBoolean(std::string(value)))) {
      return;
    }
    values.emplace_back(value);
    // Of USER:PASSWORD, the password may be quoted alone.
    if (const std::string_view last = value.substr(value.rfind(':') + 1); last.size() >= 4)
      values.emplace_back(last);
  };
  for (const Argument& argument : Sorted(arguments))
    note(argument.name, argument.value.value_or(""));
  for (const std::string_view variable : variables)
    note(variable.substr(0, variable.find('=')), variable.substr(variable.find('=') + 1));
  // One may be part of another.
  std::ranges::sort(values, std::greater(), &std::string::size);
  return values;
}

std::vector<std::string> OwnSecretValues() {
  std::vector<std::string> variables;
  for (char** each = environ; each != nullptr && *each != nullptr; ++each)
    variables.emplace_back(*each);
  return SecretValues(OwnArguments(), variables);
}

std::string WithoutSecrets(std::string text, const std::vector<std::string>& values) {
  for (const std::string& value : values) {
    for (std::size_t at = 0; (at = text.find(value, at)) != text.npos; at += kMask.size())
      text.replace(at, value.size(), kMask);
  }
  MaskUrls(text);
  MaskSettings(text);
  MaskKeys(text);
  return text;
}

std::string ShortPath(std::string_view path) {
  if (!path.starts_with('/')) return std::string(path);
  for (const std::string_view lead : {"-packages/", "/lib/python3", "/lib64/python3"}) {
    const std::size_t at = path.rfind(lead);
    const std::size_t slash = at == path.npos ? at : path.find('/', at + lead.size() - 1);
    if (slash != path.npos) return std::string(path.substr(slash + 1));
  }
  std::error_code error;
  const std::string folder = std::filesystem::current_path(error).string() + "/";
  if (!error && path.starts_with(folder)) return std::string(path.substr(folder.size()));
  return ".../" + std::string(path.substr(path.find_last_of('/', path.size() - 2) + 1));
}

std::string WithShortPaths(std::string_view text) {
  std::string out;
  for (std::size_t at = 0; at < text.size();) {
    const char before = at == 0 ? ' ' : text[at - 1];
    const bool is_quoted = before == '"' || before == '\'';
    const std::size_t end = text[at] != '/' || (kWordEnds.find(before) == kWordEnds.npos &&
                                                before != '=' && before != ',')
                                ? at
                                : text.find_first_of(is_quoted ? "\"'\n" : kWordEnds, at);
    const std::string_view path = text.substr(at, end - at);
    // With one slash it is a division, or a route such as /metrics.
    const bool is_path = path.size() > 2 && path.find('/', 2) != path.npos;
    out += is_path ? ShortPath(path) : std::string(1, text[at]);
    at += is_path ? path.size() : 1;
  }
  return out;
}

}  // namespace steptare::internal
