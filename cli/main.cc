// The steptare command: docs/command.md.
#include <iostream>
#include <string_view>

#include "cli/hand_over.h"

int main(int argc, char** argv) {
  const std::string_view command = argc > 1 ? argv[1] : "";
  try {
    if (command == "bench" || command == "run") {
      steptare::cli::HandOverToPython({argv + 1, argv + argc});
    }
    std::cerr << "usage: steptare bench|run ARGS...\n";
  } catch (const std::exception& error) {
    std::cerr << "steptare: " << error.what() << '\n';
  }
  return 2;
}
