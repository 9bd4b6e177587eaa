// The lines of a text file, whichever system or editor saved it, in bounded memory. It holds no
// descriptor between calls, so that the logs of thousands of ranks can be read side by side.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "job/log/reading/extents.h"

namespace steptare::internal {

inline constexpr std::size_t kMaxLineBytes = std::size_t{4} << 20;

class LineReader {
 public:
  // So many bytes past the end of a line may be read, as simdjson needs.
  static constexpr std::size_t kPadding = 64;

  // Reads `block` bytes at a time.
  LineReader(Extent extent, std::size_t block);

  // For a file that is still being written: its end is now `size`, and a last line that has no
  // line end yet is left for later.
  void Follow(std::int64_t size) {
    extent_.size = size;
    following_ = true;
  }

  // The next line that is not blank, valid until the next call. Throws BadLog.
  std::optional<std::string_view> Next();

  // Goes to the first line that starts after `offset`. Line numbers mean nothing from then on.
  void SkipTo(std::int64_t offset);

  // Whether the latest line had a line end.
  bool terminated() const { return terminated_; }
  // "file:line" of the latest line.
  std::string Place() const;
  [[noreturn]] void Fail(std::string_view cause) const;

 private:
  bool Fill();
  void ReadStart();

  Extent extent_;
  bool following_ = false;
  std::size_t block_;
  std::int64_t offset_ = extent_.begin;  // Of the next byte to read from the file.
  std::string buffer_;
  std::size_t begin_ = 0;  // The unread part of the buffer.
  std::size_t end_ = 0;
  char line_end_ = '\n';
  std::int64_t number_ = extent_.lines_before;
  bool terminated_ = false;
};

}  // namespace steptare::internal
