#include "trainer/stacks/source_lines.h"

#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "base/process/blocked_signals.h"
#include "base/process/environment.h"
#include "base/process/proc.h"
#include "base/text/format.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

constexpr int kAddr2lineMilliseconds = 5000;

struct Command {
  char* const* words;
  posix_spawn_file_actions_t streams;
};

// It shares the memory of a thread that waits for it, and so must allocate nothing.
int StartAndWait(void* given) {
  const Command& command = *static_cast<Command*>(given);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::array<char*, 1> no_variables{};
  pid_t child = 0;
  if (posix_spawn(&child, command.words[0], &command.streams, nullptr, command.words,
                  no_variables.data()) != 0) {
    return 0;
  }
  for (int waited = 0; waitpid(child, nullptr, WNOHANG) == 0; ++waited) {
    if (waited == kAddr2lineMilliseconds) kill(child, SIGKILL);
    usleep(1000);
  }
  return 0;
}

// A child of the job's own would send it SIGCHLD, and its wait() could take that child for one of
// its own. So the parent is a process in between, which ends with no signal and is hidden from
// wait().
std::string OutputOf(std::vector<std::string> words) {
  const Descriptor output(memfd_create("steptare", MFD_CLOEXEC));
  if (output.Number() < 0) return "";
  const std::vector<char*> pointers = Pointers(words);
  Command command{pointers.data()};
  posix_spawn_file_actions_init(&command.streams);
  posix_spawn_file_actions_adddup2(&command.streams, output.Number(), STDOUT_FILENO);
  for (const int stream : {STDIN_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&command.streams, stream, "/dev/null", O_RDWR, 0);
  for (const int file : NumbersIn("/proc/self/fd")) {
    if (file > STDERR_FILENO) posix_spawn_file_actions_addclose(&command.streams, file);
  }
  std::vector<char> stack(256 << 10);
  const BlockedSignals blocked;
  const pid_t between = clone(StartAndWait, stack.data() + stack.size(),
                              CLONE_VM | CLONE_FILES | CLONE_VFORK, &command);
  if (between > 0) waitpid(between, nullptr, __WCLONE);
  posix_spawn_file_actions_destroy(&command.streams);
  return TextOfFile("/proc/self/fd/" + std::to_string(output.Number()));
}

std::string FindAddr2line() {
  std::string name = Variable("ADDR2LINE");
  if (name.find('/') != name.npos) return name;
  const std::string folders = Variable("PATH");
  for (const std::string_view folder : Words(folders, ':')) {
    std::string path = std::string(folder) + "/" + (name.empty() ? "addr2line" : name);
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return "";
}

}  // namespace

const std::string& Addr2line() {
  static const std::string& path = *new std::string(FindAddr2line());
  return path;
}

std::string ShortName(std::string_view function) {
  constexpr std::string_view kUnnamed = "(anonymous namespace)::";
  std::string out;
  for (int depth = 0; !function.empty(); function.remove_prefix(1)) {
    if (function.starts_with(kUnnamed) && function.size() > kUnnamed.size())
      function.remove_prefix(kUnnamed.size());
    if (function[0] == '<' || function[0] == '(') ++depth;
    if (depth == 0) out += function[0];
    if ((function[0] == '>' || function[0] == ')') && depth > 0) --depth;
  }
  return out;
}

std::string Hex(Address number) { return Format("{:#x}", number); }

std::map<Address, std::vector<Frame>> SourceLines(const std::string& program,
                                                  const std::vector<Address>& addresses) {
  std::map<Address, std::vector<Frame>> frames;
  if (addresses.empty() || Addr2line().empty()) return frames;
  std::vector<std::string> command = {Addr2line(), "-aCfi", "-e", program};
  for (const Address address : addresses) command.push_back(Hex(address));
  const std::string output = OutputOf(std::move(command));
  // Each address, and then for each frame its function and its FILE:LINE.
  const std::vector<std::string_view> lines = Words(output, '\n');
  Address address = 0;
  for (std::size_t i = 0; i + 1 < lines.size(); ++i) {
    if (lines[i].starts_with("0x")) {
      address = ParseNumber<Address>(lines[i].substr(2), 16).value_or(0);
      continue;
    }
    const std::string_view function = lines[i];
    const std::string_view place = lines[++i];
    const std::size_t colon = place.rfind(':');
    const auto line = static_cast<int>(NumberAfter(place.substr(colon + 1), "").value_or(0));
    if (function != "??")
      frames[address].push_back(
          {ShortName(function), line > 0 ? std::string(place.substr(0, colon)) : "", line, true});
  }
  return frames;
}

}  // namespace steptare::internal
