// The demo's command line and files.
#pragma once

#include <cstdint>
#include <string>

namespace demo {

struct Flags {
  std::int64_t steps = 2000;
  std::string text;  // The contents of --data.
  std::string serve = "127.0.0.1:19464";
  double hold = 0;
  std::string json;
  std::string log_dir;
  std::string checkpoint;  // By default in a temporary folder.
  std::int64_t hang_at = 0;
  bool resume = false;
};

// Calls `main` with the flags, and returns the exit status: 2 for bad input.
int WithFlags(int argc, char** argv, void (*main)(const Flags&));

// Throws std::invalid_argument with the cause.
void WriteFile(const std::string& path, const std::string& contents);

// The project's own documentation, which the build writes into the program.
std::string BuiltInText();

}  // namespace demo
