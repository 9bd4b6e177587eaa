#include "trainer/lines/sampled_process.h"

#include <utility>

#include <fcntl.h>
#include <sys/syscall.h>

#include <charconv>

#include "base/process/environment.h"
#include "base/process/proc.h"
#include "base/text/format.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

PythonStacks InterpreterIn(const Memory& memory) {
  Binaries binaries(memory);
  return {memory, binaries};
}

}  // namespace

SampledProcess::SampledProcess(pid_t process) : memory_(process), python_(InterpreterIn(memory_)) {}

SampledProcess::Sight SampledProcess::Look(pid_t thread,
                                           const std::function<bool()>& is_as_before) {
  Frames stack = python_.Read(thread, is_as_before);
  if (stack.frames.empty()) {
    python_.ListThreads();
    stack = python_.Read(thread, is_as_before);
  }
  if (stack.frames.empty()) return {};
  return {std::move(stack.frames), stack.holds_gil ? Doing::kHoldsGil : AskKernel(thread)};
}

std::vector<pid_t> SampledProcess::Threads() {
  python_.ListThreads();
  return python_.Threads();
}

// The file has "running", or the number of the call and its arguments.
Doing SampledProcess::AskKernel(pid_t thread) {
  if (std::exchange(asked_, thread) != thread)
    call_.Reset(
        open(Format("{}/task/{}/syscall", ProcOf(id()), thread).c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 64> text{};
  const ssize_t got = pread(call_.Number(), text.data(), text.size(), 0);
  const std::vector<std::string_view> words =
      Words({text.data(), static_cast<std::size_t>(std::max<ssize_t>(got, 0))});
  const int call = words.size() < 2 ? -1 : ParseNumber<int>(words[0]).value_or(-1);
  // Whoever allocates memory or drives a device may be held up in these.
  if (call < 0 || call == SYS_mmap || call == SYS_munmap || call == SYS_madvise ||
      call == SYS_brk || call == SYS_mprotect || call == SYS_ioctl || call == SYS_sched_yield)
    return Doing::kRuns;
  if (call != SYS_futex) return Doing::kWaitsForSystem;
  Address lock = 0;
  if (words[1].starts_with("0x")) std::from_chars(words[1].begin() + 2, words[1].end(), lock, 16);
  return python_.IsOfGil(lock) ? Doing::kWaitsForGil : Doing::kWaitsForLock;
}

}  // namespace steptare::internal
