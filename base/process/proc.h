// What /proc tells of this process, its threads and those that it started. What cannot be read is
// empty. One thread at a time may use a Descendants.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "steptare/clock.h"

namespace steptare::internal {

std::string TextOfFile(const std::string& path, std::size_t max_bytes = 1 << 20);

// The number after `key` at the start of a line, as in "VmRSS:  12 kB". An empty key means the
// first.
std::optional<double> NumberAfter(std::string_view text, std::string_view key);

// The names in a folder that are numbers: processes, or threads.
std::vector<pid_t> NumbersIn(const std::string& folder);

inline std::string ProcOf(pid_t process) { return "/proc/" + std::to_string(process); }

struct ProcessState {
  pid_t parent = 0;
  Duration cpu{};  // Of all its threads.
  double threads = 0;
  bool stopped = false;  // By a signal.
};
std::optional<ProcessState> StateOf(pid_t process);

std::string NameOfThread(pid_t process, pid_t thread);

// The other children of this process's parent that keep an account, and that a signal has stopped.
std::vector<pid_t> StoppedSiblings();

std::string HostName();
// As logged in, or else its number. It asks no name service, which may hang.
std::string UserName();

Duration OwnCpuTime();
// Of a thread of this process, where 0 is the caller; zero once it has ended.
Duration CpuTimeOf(pid_t thread);

class Descendants {
 public:
  // Leaves out those that keep an account of their own, such as other ranks, and all below them.
  std::vector<pid_t> Now();

 private:
  std::map<pid_t, pid_t> parents_;  // Of all processes, since many kernels list no children.
};

// Adds up counters of threads or processes that come and go.
class Tally {
 public:
  // What a member had at the first round does not count.
  void Note(pid_t member, double count);
  // Ends a round, and gives the sum so far.
  double Close();

 private:
  std::map<pid_t, double> last_;
  std::map<pid_t, double> round_;
  bool begun_ = false;
  double sum_ = 0;
};

}  // namespace steptare::internal
