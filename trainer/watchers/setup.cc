#include "trainer/watchers/setup.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "metrics/account/limits.h"
#include "steptare/text.h"
#include "steptare/version.h"
#include "trainer/watchers/proc.h"

namespace steptare::internal {
namespace {

constexpr std::string_view kMask = "***";

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsLetter(char c) { return (c | 32) >= 'a' && (c | 32) <= 'z'; }

// Such as --hf-token or wandb.apiKey, but not --max_tokens or --tokenizer.
bool NamesASecret(std::string_view name) {
  std::string plain;
  for (const char c : name) plain += IsLetter(c) ? static_cast<char>(c | 32) : ' ';
  plain += ' ';
  return std::ranges::any_of(
      std::array{"token ", "key ", "secret", "passw", "passphrase", " pass ", "pwd", "auth ",
                 "authorization", "credential", "webhook", "cookie", "bearer", "dsn "},
      [&](const char* word) { return plain.find(word) != plain.npos; });
}

bool LooksLikeAKey(std::string_view word) {
  const bool known =
      std::ranges::any_of(std::array{"hf_", "sk-", "sk_", "ghp_", "gho_", "ghs_", "github_pat_",
                                     "glpat-", "AKIA", "ASIA", "AIza", "xox", "eyJ", "wandb_v1_"},
                          [&](const char* start) { return word.starts_with(start); });
  std::size_t run = 0;
  std::size_t longest = 0;
  for (const char c : word)
    longest = std::max(longest, run = IsLetter(c) || IsDigit(c) ? run + 1 : 0);
  return (known && word.size() >= 12) || (longest >= 24 && std::ranges::any_of(word, IsDigit));
}

std::string MaskedValue(std::string value) {
  if (const std::size_t scheme = value.find("://"); scheme != value.npos) {
    if (const std::size_t at = value.rfind('@'); at != value.npos && at > scheme)
      value.replace(scheme + 3, at - scheme - 3, kMask);
    if (const std::size_t query = value.find('?'); query != value.npos)
      value.replace(query + 1, value.npos, kMask);
  } else if (const std::size_t last = value.find_last_of("=:"); last != value.npos) {
    // Settings inside one argument, such as JSON; or USER:PASSWORD@HOST.
    if (NamesASecret(value.substr(0, last)) || value.find('@', value.find(':')) != value.npos)
      return std::string(kMask);
  }
  for (std::size_t start = 0, end = 0; start < value.size(); start = end + 1) {
    end = std::min(value.find_first_of("/=:,;\"' ", start), value.size());
    if (!LooksLikeAKey(std::string_view(value).substr(start, end - start))) continue;
    value.replace(start, end - start, kMask);
    end = start + kMask.size();
  }
  return value;
}

std::string FirstLine(const std::filesystem::path& path) {
  const std::string text = TextOfFile(path);
  return text.substr(0, text.find('\n'));
}

// Of the repository that the working folder is in. Running git would be a process more in the job.
std::string Commit() {
  std::error_code error;
  std::filesystem::path folder = std::filesystem::current_path(error);
  while (!std::filesystem::exists(folder / ".git", error) && folder.has_relative_path())
    folder = folder.parent_path();
  std::filesystem::path git = folder / ".git";
  if (const std::string link = FirstLine(git); link.starts_with("gitdir: "))
    git = folder / link.substr(8);
  std::string head = FirstLine(git / "HEAD");
  if (head.starts_with("ref: ")) {
    const std::string name = head.substr(5);
    git /= FirstLine(git / "commondir");
    head = FirstLine(git / name);
    const std::string packed = head.empty() ? TextOfFile(git / "packed-refs") : "";
    for (const std::string_view line : Words(packed, '\n')) {
      if (line.ends_with(" " + name)) head = line.substr(0, line.find(' '));
    }
  }
  return head.find_first_not_of("0123456789abcdef") == head.npos ? head.substr(0, 64) : "";
}

std::string Processor() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line) && !line.empty();) {
    if (line.starts_with("model name") && line.find(": ") != line.npos)
      return line.substr(line.find(": ") + 2);
  }
  return "";
}

}  // namespace

std::string MaskedArguments(const std::vector<std::string>& arguments) {
  std::string line;
  bool secret_follows = false;
  for (const std::string& argument : arguments) {
    if (&argument != arguments.data()) line += ' ';
    const std::size_t equals = argument.find('=');
    const std::string name = argument.substr(0, equals);
    const bool is_name = std::ranges::all_of(name, [](char c) {
      return IsLetter(c) || IsDigit(c) ||
             std::string_view("-_.+").find(c) != std::string_view::npos;
    });
    if (secret_follows && !argument.starts_with("--")) {
      line += kMask;
    } else if (is_name && equals != argument.npos) {
      line += MaskedValue(name) + "=" +
              (NamesASecret(name) ? std::string(kMask) : MaskedValue(argument.substr(equals + 1)));
    } else {
      line += MaskedValue(argument);
    }
    secret_follows = argument.starts_with('-') && equals == argument.npos && NamesASecret(name);
  }
  return line;
}

std::map<std::string, std::string> DescribeSetup() {
  static const std::string& processor = *new std::string(Processor());
  const std::string command = TextOfFile("/proc/self/cmdline");
  std::vector<std::string> arguments;
  for (const std::string_view argument : Words(command, '\0')) arguments.emplace_back(argument);
  if (!arguments.empty()) arguments[0].erase(0, arguments[0].rfind('/') + 1);
  std::map<std::string, std::string> setup = {{"steptare", std::string(kVersion)},
                                              {"cpu", processor},
                                              {"commit", Commit()},
                                              {"arguments", MaskedArguments(arguments)}};
  std::erase_if(setup, [](const auto& entry) { return entry.second.empty(); });
  for (auto& [key, value] : setup) value = ValidUtf8(value, kMaxSetupBytes);
  return setup;
}

}  // namespace steptare::internal
