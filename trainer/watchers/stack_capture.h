// The raw stacks of this process's threads and of its forked workers, with no root and no ptrace.
//
// Each thread is sent a real-time signal that the job does not use. Its handler notes the return
// addresses and starts again the system call that it interrupted, so the thread notices nothing.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace steptare::internal {

// Takes a signal, if one is free, and a file for workers to write to. It may be called again.
void PrepareStacks();

// Both are -1 if there is none. A host may register a handler on that signal which writes its own
// stacks to that file, and then call AdoptDumper: it is called while all threads stand still.
int StackSignal();
int StackFile();
void AdoptDumper();
void ForgetDumper();

struct ThreadStack {
  pid_t id = 0;
  std::uintptr_t handle = 0;  // Its pthread_t.
  std::string name;
  std::vector<void*> frames;  // The innermost first. Empty if it did not answer.
};

struct ProcessStacks {
  pid_t process = 0;
  std::vector<ThreadStack> threads;
  std::string dumped;  // By the host's dumper.
};

// This process first. A worker that was not forked from it has no stacks.
std::vector<ProcessStacks> CaptureStacks(const std::vector<pid_t>& workers);

}  // namespace steptare::internal
