// A program run in a process group of its own, which ends with this object, or with the thread
// that made it. Used by that one thread.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace steptare::internal {

// Changes to the environment. An empty value removes the variable.
using Variables = std::map<std::string, std::optional<std::string>>;

struct Command {
  std::string program;                 // A path.
  std::vector<std::string> arguments;  // The first is the program's name.
};

class ChildProcess {
 public:
  // Standard output and error go to the file `output`. Throws std::system_error.
  ChildProcess(const Command& command, const Variables& variables,
               const std::filesystem::path& output);
  // Kills it and what it has started, such as compile workers.
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  // How it ended, such as "exited with status 3". Empty while it runs.
  std::optional<std::string> Ending() const;

 private:
  pid_t id_ = 0;
};

}  // namespace steptare::internal
