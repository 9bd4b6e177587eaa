// Where the bytes of logs are: in a file, in a part of one, or unpacked from gzip or a pipe.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <vector>

namespace steptare::internal {

// Input that cannot be read. The message names the file and, where there is one, the line.
class BadLog : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Extent {
  std::filesystem::path path;
  std::int64_t begin = 0;
  std::int64_t size = 0;  // Where it ends.
  std::int64_t lines_before = 0;
  // Holds the bytes in place of `path`. It has no name, so nothing is ever left behind.
  std::shared_ptr<std::FILE> spool;

  // As pread. Throws BadLog.
  std::size_t Read(char* into, std::size_t bytes, std::int64_t offset) const;
};

// One for each log in the file, or one for its start if it is no log. Throws BadLog.
std::vector<Extent> ExtentsOf(const std::filesystem::path& path);

// Whether it has a name that RunLog gives.
bool IsNamedAsLog(const std::filesystem::path& path);

}  // namespace steptare::internal
