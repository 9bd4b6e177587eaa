#include "trainer/watchers/stack_capture.h"

#include <execinfo.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>

#include "metrics/process/environment.h"
#include "trainer/watchers/proc.h"

namespace steptare::internal {
namespace {

constexpr int kMaxFrames = 96;
constexpr std::size_t kMaxThreads = 1024;
constexpr std::size_t kMaxWorkers = 16;
// In milliseconds: how long a thread is awaited, and how long it stands still at most.
constexpr int kAwaited = 300;
constexpr int kFrozen = 600;

// The system call that a thread sleeps in.
struct Sleep {
  std::int64_t number = -1;
  std::uint64_t resumes_at = 0;
};

struct Answer {
  std::atomic<pid_t> thread{0};
  std::atomic<int> depth{0};
  Sleep sleep;
  std::uintptr_t handle = 0;
  std::array<void*, kMaxFrames> frames{};
};

// Shared with the processes that are forked later, and never freed: a handler may come late.
struct Shared {
  std::atomic<bool> frozen{false};
  std::atomic<bool> dumps_itself{false};
  std::array<Answer, kMaxThreads> answers;
};

struct Capturing {
  std::atomic<pid_t> process{0};
  int signal = -1;
  int file = -1;
  ino_t inode = 0;
  Shared* shared = nullptr;
  std::atomic<void (*)(int)> dumper{nullptr};
  std::mutex mutex;
};
std::atomic<Capturing*> capturing{nullptr};

void Nap() {
  const timespec millisecond{0, 1'000'000};
  nanosleep(&millisecond, nullptr);
}

// The job may have closed it, and have given its number to another.
bool HasFile(const Capturing& state) {
  struct stat status{};
  return fstat(state.file, &status) == 0 && status.st_ino == state.inode;
}

void OnStackSignal(int signal, siginfo_t* /*info*/, void* interrupted) {
  const int error = errno;
  const Capturing& state = *capturing;
  Shared& shared = *state.shared;
  auto* answer = std::ranges::find_if(
      shared.answers, [id = gettid()](const Answer& each) { return each.thread == id; });
  if (answer != shared.answers.end()) {
    // SA_RESTART leaves out the calls that wait with a timeout.
    greg_t* registers = static_cast<ucontext_t*>(interrupted)->uc_mcontext.gregs;
    if (registers[REG_RAX] == -EINTR &&
        static_cast<std::uint64_t>(registers[REG_RIP]) == answer->sleep.resumes_at &&
        answer->sleep.number >= 0) {
      registers[REG_RAX] = answer->sleep.number;
      registers[REG_RIP] -= 2;
    }
    answer->handle = pthread_self();
    const int depth = backtrace(answer->frames.data(), kMaxFrames);
    if (const auto dumper = state.dumper.load();
        dumper != nullptr && shared.dumps_itself && HasFile(state))
      dumper(signal);
    answer->depth = std::max(depth, 1);
    for (int i = 0; i < kFrozen && shared.frozen; ++i) Nap();
  }
  errno = error;
}

void Install(int signal) {
  struct sigaction action{};
  action.sa_sigaction = OnStackSignal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigfillset(&action.sa_mask);
  sigaction(signal, &action, nullptr);
}

bool IsInstalled(int signal) {
  struct sigaction action{};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_sigaction == OnStackSignal;
}

bool HasBit(const std::string& status, const char* key, int signal) {
  const std::size_t at = status.find(key);
  return at != status.npos &&
         (ParseNumber<std::uint64_t>(std::string_view(status).substr(at + 8, 16), 16).value_or(0) >>
              (signal - 1) &
          1) != 0;
}

// Empty for a thread that must be left alone, since a signal would reach no handler or wake it.
std::optional<Sleep> SleepOf(const std::string& task, int signal, bool retries) {
  const std::string status = TextOfFile(task + "/status");
  if (HasBit(status, "SigBlk:", signal) || !HasBit(status, "SigCgt:", signal)) return std::nullopt;
  const std::string call = TextOfFile(task + "/syscall");
  const std::vector<std::string_view> words =
      Words(std::string_view(call).substr(0, call.find('\n')));
  if (words.empty())
    return retries || status.find("State:\tR") != status.npos ? std::optional(Sleep())
                                                              : std::nullopt;
  if (words.size() < 9 || words.back().size() < 3) return Sleep();
  const Sleep sleep{ParseNumber<std::int64_t>(words[0]).value_or(-1),
                    ParseNumber<std::uint64_t>(words.back().substr(2), 16).value_or(0)};
  // What that one would have gone on with is lost to a handler.
  return sleep.number == SYS_restart_syscall && !retries
             ? std::nullopt
             : std::optional(sleep.number == SYS_restart_syscall ? Sleep() : sleep);
}

// Nothing is allocated while threads stand still, since one may hold the allocator's lock.
ProcessStacks Capture(Capturing& state, pid_t process, const std::vector<pid_t>& threads) {
  Shared& shared = *state.shared;
  const bool is_own = process == getpid();
  const auto dumper =
      HasFile(state) && ftruncate(state.file, 0) == 0 ? state.dumper.load() : nullptr;
  ProcessStacks stacks{process};
  std::size_t asked = 0;
  for (const pid_t thread : threads) {
    const std::string task = ProcOf(process) + "/task/" + std::to_string(thread);
    const std::string name = TextOfFile(task + "/comm");
    if (name.empty() || name == "steptare\n" || asked == kMaxThreads) continue;
    stacks.threads.push_back({.id = thread, .name = name.substr(0, name.size() - 1)});
    // Python makes an interrupted call again by itself.
    const std::optional<Sleep> sleep =
        SleepOf(task, state.signal, dumper != nullptr && thread == process);
    if (!sleep) continue;
    Answer& answer = shared.answers.at(asked++);
    answer.sleep = *sleep;
    answer.depth = 0;
    answer.thread = thread;
  }
  const auto answers = std::span(shared.answers).first(asked);
  shared.dumps_itself = !is_own;
  shared.frozen = is_own && dumper != nullptr;
  for (const Answer& answer : answers)
    syscall(SYS_tgkill, process, answer.thread.load(), state.signal);
  for (int i = 0;
       i < kAwaited && std::ranges::any_of(
                           answers, [](const Answer& answer) { return answer.depth == 0; });
       ++i)
    Nap();
  if (shared.frozen && state.dumper != nullptr) dumper(state.signal);
  shared.frozen = false;
  for (Answer& answer : answers) {
    ThreadStack& stack =
        *std::ranges::find(stacks.threads, answer.thread.exchange(0), &ThreadStack::id);
    stack.handle = answer.handle;
    // The first two are the handler's.
    if (const int depth = answer.depth; depth > 2)
      stack.frames.assign(answer.frames.begin() + 2, answer.frames.begin() + depth);
  }
  if (dumper != nullptr) stacks.dumped = TextOfFile("/proc/self/fd/" + std::to_string(state.file));
  return stacks;
}

}  // namespace

void PrepareStacks() {
  Capturing* before = capturing;
  if (before != nullptr && before->process == getpid()) return;
  auto state = std::make_unique<Capturing>();
  state->process = getpid();
  for (int signal = SIGRTMAX - 2; signal > SIGRTMIN + 8 && state->signal < 0; --signal) {
    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) == 0 &&
        (action.sa_handler == SIG_DFL || IsInstalled(signal)))
      state->signal = signal;
  }
  void* memory =
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED || state->signal < 0) return;
  state->shared = static_cast<Shared*>(memory);  // All zero, and untouched until a stall.
  state->file = memfd_create("steptare-stacks", MFD_CLOEXEC);
  struct stat status{};
  fcntl(state->file, F_SETFL, O_APPEND);
  if (fstat(state->file, &status) == 0) state->inode = status.st_ino;
  // Its first call loads a library, which a handler must not.
  std::array<void*, 1> frame{};
  backtrace(frame.data(), frame.size());
  if (capturing.compare_exchange_strong(before, state.get())) Install(state.release()->signal);
}

int StackSignal() { return capturing != nullptr ? capturing.load()->signal : -1; }
int StackFile() { return capturing != nullptr ? capturing.load()->file : -1; }

void AdoptDumper() {
  Capturing& state = *capturing;
  struct sigaction action{};
  if (sigaction(state.signal, nullptr, &action) == 0 && !IsInstalled(state.signal))
    state.dumper = action.sa_handler;
  Install(state.signal);
}

void ForgetDumper() {
  Capturing* state = capturing;
  if (state == nullptr || state->process != getpid()) return;
  const std::scoped_lock lock(state->mutex);
  state->dumper = nullptr;
}

std::vector<ProcessStacks> CaptureStacks(const std::vector<pid_t>& workers) {
  Capturing* state = capturing;
  if (state == nullptr) return {};
  const std::scoped_lock lock(state->mutex);
  if (!IsInstalled(state->signal)) return {};
  std::vector<ProcessStacks> all = {Capture(*state, getpid(), NumbersIn("/proc/self/task"))};
  for (const pid_t worker : workers) {
    // Only a fork has the file: it is closed at exec.
    struct stat status{};
    const bool is_fork =
        stat((ProcOf(worker) + "/fd/" + std::to_string(state->file)).c_str(), &status) == 0 &&
        status.st_ino == state->inode;
    if (all.size() <= kMaxWorkers)
      all.push_back(is_fork ? Capture(*state, worker, {worker}) : ProcessStacks{worker});
  }
  return all;
}

}  // namespace steptare::internal
