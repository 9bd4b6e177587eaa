// Replaces a file all at once, or not at all. Any thread may call it.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <ostream>

namespace steptare::internal {

// The stream makes no system call until it is given this much, and then writes all of it.
inline constexpr std::streamsize kReplaceBuffer = 1 << 20;

struct ReplaceOptions {
  // For what must outlast the machine: it is synced, and written as PATH.partial. That name is
  // fixed so that what a killed writer left is reused rather than piled up; a lock keeps a second
  // live writer out. Otherwise the name is hidden and unique.
  bool durable = false;
  bool make_folders = true;
  bool errors_name_the_file = true;
  // By default that of the file which is replaced.
  std::optional<unsigned> mode;
  // Told the name of the file beside it, for who removes that at a signal.
  std::function<void(const std::filesystem::path&)> on_aside;
};

// Calls `write` with a file beside `path`, and renames that. A link stays a link. A failure of the
// stream is thrown only afterwards, since torch's zip writer would replace it with one of its own.
// Throws std::runtime_error, and passes on what `write` throws.
void ReplaceFile(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write,
                 const ReplaceOptions& options = {});

}  // namespace steptare::internal
