#include "trainer/resources/setup.h"

#include <dlfcn.h>

#include <filesystem>
#include <fstream>

#include "account/ledger/limits.h"
#include "base/process/environment.h"
#include "base/process/proc.h"
#include "base/text/digest.h"
#include "base/text/text.h"
#include "steptare/version.h"

namespace steptare::internal {
namespace {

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

// It tells a rebuilt program from a repeat. For Python, the package gives that of the job's
// modules.
std::string CodeOfProgram() {
  constexpr std::size_t kMaxBytes = 32 << 20;
  return dlsym(RTLD_DEFAULT, "Py_Initialize") != nullptr
             ? ""
             : Digest(TextOfFile("/proc/self/exe", kMaxBytes));
}

}  // namespace

std::map<std::string, std::string> DescribeSetup() {
  static const std::string& processor = *new std::string(Processor());
  static const std::string& code = *new std::string(CodeOfProgram());
  std::map<std::string, std::string> setup = {{"steptare", std::string(kVersion)},
                                              {"cpu", processor},
                                              {"commit", Commit()},
                                              {"code", code}};
  std::erase_if(setup, [](const auto& entry) { return entry.second.empty(); });
  for (auto& [key, value] : setup) value = ValidUtf8(value, kMaxSetupBytes);
  return setup;
}

std::map<std::string, double> HeldAtStart() {
  return {{ValidUtf8(HostName()),
           ParseNumber<std::uint16_t>(Variable("SLURM_GPUS_ON_NODE")).value_or(0)}};
}

}  // namespace steptare::internal
