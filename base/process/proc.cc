#include "base/process/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/process/descriptor.h"
#include "base/process/environment.h"
#include "base/process/own_thread.h"
#include "base/text/format.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

bool KeepsAnAccount(pid_t process) {
  return std::ranges::any_of(NumbersIn(ProcOf(process) + "/task"), [&](pid_t thread) {
    return NameOfThread(process, thread) == kOwnThreadName;
  });
}

Duration ReadClock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

}  // namespace

std::string TextOfFile(const std::string& path, std::size_t max_bytes) {
  std::string text;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::array<char, 4096> block;
  for (ssize_t got = 0;
       text.size() < max_bytes &&
       (got = pread(file.Number(), block.data(), block.size(), std::ssize(text))) > 0;)
    text.append(block.data(), got);
  return text;
}

std::optional<double> NumberAfter(std::string_view text, std::string_view key) {
  std::size_t at = 0;
  while (!key.empty() && (at = text.find(key, at)) != text.npos && at > 0 && text[at - 1] != '\n')
    ++at;
  if (at != text.npos) at = text.find_first_not_of(" \t", at + key.size());
  double number = 0;
  if (at == text.npos ||
      std::from_chars(text.data() + at, text.data() + text.size(), number).ec != std::errc())
    return std::nullopt;
  return number;
}

std::vector<pid_t> NumbersIn(const std::string& folder) {
  std::vector<pid_t> numbers;
  // Not by opendir, which would close its descriptor whoever has it by then.
  const Descriptor listing(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  alignas(dirent64) std::array<char, 8192> block;
  for (ssize_t got = 0;
       (got = syscall(SYS_getdents64, listing.Number(), block.data(), block.size())) > 0;) {
    for (ssize_t at = 0; at < got;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&block[at]);
      if (const auto number = ParseNumber<pid_t>(entry->d_name)) numbers.push_back(*number);
      at += entry->d_reclen;
    }
  }
  return numbers;
}

std::optional<ProcessState> StateOf(pid_t process) {
  const std::string text = TextOfFile(ProcOf(process) + "/stat");
  const std::size_t name_end = text.rfind(") ");
  if (name_end == text.npos) return std::nullopt;
  const std::vector<std::string_view> fields = Words(std::string_view(text).substr(name_end + 2));
  if (fields.size() < 18) return std::nullopt;
  // As proc(5) counts them.
  const auto field = [&](std::size_t number) {
    return ParseNumber<std::int64_t>(fields[number - 3]).value_or(0);
  };
  return ProcessState{
      static_cast<pid_t>(field(4)),
      (field(14) + field(15)) * (Duration(std::chrono::seconds(1)) / sysconf(_SC_CLK_TCK)),
      static_cast<double>(field(20)), fields[0] == "T"};
}

std::string NameOfThread(pid_t process, pid_t thread) {
  const std::string name = TextOfFile(Format("{}/task/{}/comm", ProcOf(process), thread));
  return name.substr(0, name.size() - 1);
}

std::vector<pid_t> StoppedSiblings() {
  std::vector<pid_t> processes = NumbersIn("/proc");
  std::erase_if(processes, [](pid_t process) {
    const ProcessState state = StateOf(process).value_or(ProcessState());
    return !state.stopped || state.parent != getppid() || !KeepsAnAccount(process);
  });
  return processes;
}

std::string HostName() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return host.data();
}

std::string UserName() {
  for (const char* variable : {"LOGNAME", "USER"}) {
    if (std::string name = Variable(variable); !name.empty()) return name;
  }
  std::string number = std::to_string(getuid());
  const std::string users = TextOfFile("/etc/passwd");
  for (const std::string_view line : Words(users, '\n')) {
    const std::vector<std::string_view> fields = Words(line, ':');
    if (fields.size() > 2 && fields[2] == number) return std::string(fields[0]);
  }
  return number;
}

Duration OwnCpuTime() { return ReadClock(CLOCK_PROCESS_CPUTIME_ID); }

// The kernel's id for a thread's clock, as pthread_getcpuclockid makes it from a handle.
Duration CpuTimeOf(pid_t thread) { return ReadClock((~thread * 8) | 6); }

std::vector<pid_t> Descendants::Now() {
  std::map<pid_t, pid_t> parents;
  std::multimap<pid_t, pid_t> children;
  for (const pid_t process : NumbersIn("/proc")) {
    const auto known = parents_.find(process);
    const pid_t parent =
        known != parents_.end() ? known->second : StateOf(process).value_or(ProcessState()).parent;
    parents[process] = parent;
    children.emplace(parent, process);
  }
  parents_ = std::move(parents);
  std::vector<pid_t> found = {getpid()};
  for (std::size_t i = 0; i < found.size() && found.size() <= parents_.size(); ++i) {
    for (auto [child, end] = children.equal_range(found[i]); child != end; ++child) {
      if (!KeepsAnAccount(child->second)) found.push_back(child->second);
    }
  }
  found.erase(found.begin());
  return found;
}

void Tally::Note(pid_t member, double count) {
  round_[member] = count;
  const auto last = last_.find(member);
  if (begun_) sum_ += std::max(count - (last != last_.end() ? last->second : 0), 0.0);
}

double Tally::Close() {
  begun_ = true;
  last_.swap(round_);
  round_.clear();
  return sum_;
}

}  // namespace steptare::internal
