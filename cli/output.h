// Where a command's result goes.
#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>

namespace steptare::internal {

// Calls `write` with standard output if `path` is "-". A file is written aside and renamed, so a
// failure leaves an earlier one as it was; a run log is never replaced. Throws std::runtime_error.
void WriteOutput(const std::filesystem::path& path,
                 const std::function<void(std::ostream&)>& write);

}  // namespace steptare::internal
