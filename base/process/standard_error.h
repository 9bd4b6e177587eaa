// Standard error, shared between log lines and a progress line that is redrawn in place. No lock
// is held, so any thread may call these, also after fork.
#pragma once

#include <string_view>

namespace steptare {

// Writes a line for good, wiping the status line if one is showing.
void WriteLine(std::string_view line);

// Replaces the status line on a terminal.
void ShowStatus(std::string_view status);

}  // namespace steptare
