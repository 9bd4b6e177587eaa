// Reads the stacks of a process's threads from outside them, be it this process or another.
//
// It only reads. It sends no signal, stops no thread, runs none of the process's code and takes
// none of its locks, so the process may be hung, stopped, or running at full speed. Where it cannot
// read, the result says why. It knows the libraries that were loaded when it was made. One thread
// at a time.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "trainer/stacks/python_stacks.h"
#include "trainer/stacks/unwinder.h"

namespace steptare::internal {

class StackReader {
 public:
  // Does what is unsafe beside a job that runs or hangs. Call it first, on a thread of the job's.
  static void Prepare();

  explicit StackReader(pid_t process) : memory_(process) {}

  pid_t process() const { return memory_.process(); }
  // Why nothing can be read. Empty if reading is allowed.
  const std::string& refusal() const { return memory_.refusal(); }

  // The threads that there are now, without Steptare's. Python knows only those of the latest call.
  struct Thread {
    pid_t id = 0;
    std::string name;
  };
  std::vector<Thread> ListThreads();

  Frames Python(pid_t thread) const { return python_.Read(thread); }
  // With `lines`, addr2line is asked about those in the program itself, which can take seconds.
  Frames Native(pid_t thread, bool lines);

  // See PythonStacks::Test.
  bool TestPython(const Frame& expected) { return python_.Test(expected); }

 private:
  Frame Name(Address code);
  void FindLines(const std::vector<Address>& code);

  Memory memory_;
  Binaries binaries_{memory_};
  PythonStacks python_{memory_, binaries_};
  Unwinder unwinder_{memory_, binaries_};
  // By address, since threads share most of their frames.
  std::map<Address, Frame> names_;
  std::map<Address, std::vector<Frame>> lines_;
};

}  // namespace steptare::internal
