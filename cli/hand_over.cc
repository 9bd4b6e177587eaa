#include "cli/hand_over.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

#include "base/process/environment.h"
#include "base/text/format.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

// Looks for the package without importing it. A bare folder named steptare has no origin.
bool HasPackage(const std::string& python) {
  std::vector<std::string> words = {
      python, "-c",
      "import importlib.util, sys; sys.exit(not importlib.util.find_spec('steptare').origin)"};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
  }
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, python.c_str(), &actions, nullptr, Pointers(words).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  return error == 0 && waitpid(child, &status, 0) == child && status == 0;
}

std::string FindPython(const std::string& command) {
  const std::string lead = "`steptare " + command + "` needs Python with steptare and torch, but ";
  if (std::string chosen = Variable("STEPTARE_PYTHON"); !chosen.empty()) {
    if (HasPackage(chosen)) return chosen;
    throw std::runtime_error(Format(
        "{}STEPTARE_PYTHON is '{}', which does not start or has no steptare package: install torch "
        "and Steptare's wheel there with `-m pip install`, or name another",
        lead, chosen));
  }
  std::error_code error;
  std::vector folders = {std::filesystem::read_symlink("/proc/self/exe", error).parent_path()};
  const std::string path = Variable("PATH");
  for (const std::string_view folder : Words(path, ':')) folders.emplace_back(folder);
  for (const std::filesystem::path& folder : folders) {
    for (const char* name : {"python", "python3"}) {
      if (!folder.empty() && HasPackage(folder / name)) return folder / name;
    }
  }
  throw std::runtime_error(lead +
                           "no Python beside this program or on PATH has the steptare package: "
                           "install torch and Steptare's wheel with `pip install`, or set "
                           "STEPTARE_PYTHON to a Python that has them");
}

}  // namespace

void HandOverToPython(std::span<char* const> arguments) {
  std::vector<std::string> words = {FindPython(arguments.front()), "-m", "steptare"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  execvp(words.front().c_str(), Pointers(words).data());
  throw std::system_error(errno, std::generic_category(), "cannot start " + words.front());
}

}  // namespace steptare::internal
