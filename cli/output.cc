#include "cli/output.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <fstream>
#include <iostream>
#include <system_error>

#include "base/process/replace_file.h"
#include "job/log/records.h"

namespace steptare::internal {
namespace {

namespace fs = std::filesystem;

void Check(const std::ostream& out, const std::string& name) {
  if (out) return;
  throw std::system_error(errno != 0 ? errno : EIO, std::generic_category(),
                          "cannot write " + name);
}

// Also one that is damaged, or of a newer format.
bool IsRunLog(const fs::path& path) {
  std::string start(256, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start.find('"' + std::string(kLogFormat) + '"') != std::string::npos;
}

std::array<char, PATH_MAX> aside_name;

void RemoveAtSignal(const fs::path& aside) {
  aside_name.at(aside.native().copy(aside_name.data(), aside_name.size() - 1)) = '\0';
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXFSZ}) {
    const auto before = std::signal(number, [](int signal) {
      unlink(aside_name.data());
      std::signal(signal, SIG_DFL);
      raise(signal);
    });
    if (before == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

}  // namespace

void WriteOutput(const fs::path& path, const std::function<void(std::ostream&)>& write) {
  if (path == "-" || path == "/dev/stdout") {
    write(std::cout);
    Check(std::cout.flush(), "to standard output");
    return;
  }
  std::error_code error;
  if (fs::exists(path, error) && !fs::is_regular_file(path, error)) {
    std::ofstream file(path, std::ios::binary);
    Check(file, path.string());
    write(file);
    Check(file.flush(), path.string());
    return;
  }
  if (IsRunLog(path)) {
    throw std::runtime_error(path.string() + " is a run log: name another file for the output");
  }
  ReplaceFile(path, write, {.make_folders = false, .on_aside = RemoveAtSignal});
}

}  // namespace steptare::internal
