#include "toolkit/bench/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>

#include "base/process/environment.h"

namespace steptare::internal {
namespace {

std::vector<std::string> Environment(const Variables& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!variables.contains(std::string(*entry, std::strcspn(*entry, "=")))) {
      entries.emplace_back(*entry);
    }
  }
  for (const auto& [name, value] : variables) {
    if (value) entries.push_back(name + "=" + *value);
  }
  return entries;
}

void Redirect(int descriptor, const char* path, int flags) {
  const int opened = open(path, flags, 0600);
  if (opened < 0 || dup2(opened, descriptor) < 0) _exit(126);
  if (opened != descriptor) close(opened);
}

}  // namespace

ChildProcess::ChildProcess(const Command& command, const Variables& variables,
                           const std::filesystem::path& output) {
  if (access(command.program.c_str(), X_OK) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot run " + command.program);
  }
  // The parent may have threads, so the child must allocate nothing before exec.
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> environment = Environment(variables);
  const std::vector<char*> argv = Pointers(arguments);
  const std::vector<char*> envp = Pointers(environment);
  const pid_t parent = getpid();
  id_ = fork();
  if (id_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (id_ == 0) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(126);
    Redirect(STDIN_FILENO, "/dev/null", O_RDONLY);
    Redirect(STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT | O_APPEND);
    Redirect(STDERR_FILENO, output.c_str(), O_WRONLY | O_APPEND);
    execve(command.program.c_str(), argv.data(), envp.data());
    _exit(127);
  }
  setpgid(id_, id_);  // Whichever of the two runs first.
}

ChildProcess::~ChildProcess() {
  kill(-id_, SIGKILL);
  while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

std::optional<std::string> ChildProcess::Ending() const {
  siginfo_t info{};
  // It is left unreaped, so that its id cannot pass to a stranger before the destructor's kill.
  if (waitid(P_PID, id_, &info, WEXITED | WNOHANG | WNOWAIT) != 0) {
    return errno == ECHILD ? std::optional<std::string>("ended") : std::nullopt;
  }
  if (info.si_pid == 0) return std::nullopt;
  if (info.si_code == CLD_EXITED) return "exited with status " + std::to_string(info.si_status);
  return "was ended by signal " + std::to_string(info.si_status) + " (" +
         strsignal(info.si_status) + ")" +
         (info.si_status == SIGKILL ? ", as happens when memory runs out" : "");
}

}  // namespace steptare::internal
