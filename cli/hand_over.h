// The subcommands that need torch live in the Python package, so that this program links none.
#pragma once

#include <span>

namespace steptare::internal {

// Becomes `python -m steptare ARGUMENTS...`. The Python is STEPTARE_PYTHON if that is set, else the
// first that has the package: beside this program, then on PATH. Throws std::runtime_error, which
// says what to install, if there is none.
[[noreturn]] void HandOverToPython(std::span<char* const> arguments);

}  // namespace steptare::internal
