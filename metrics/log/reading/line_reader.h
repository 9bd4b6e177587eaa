// The lines of a text file, whichever system or editor saved it, in bounded memory. It holds no
// descriptor between calls, so that the logs of thousands of ranks can be read side by side.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace steptare::internal {

inline constexpr std::size_t kMaxLineBytes = std::size_t{4} << 20;

// Input that cannot be read. The message names the file and, where there is one, the line.
class BadLog : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

class LineReader {
 public:
  // So many bytes past the end of a line may be read, as simdjson needs.
  static constexpr std::size_t kPadding = 64;

  // Reads the first `size` bytes, `block` at a time: the file may still be growing.
  LineReader(std::filesystem::path path, std::int64_t size, std::size_t block);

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
  void ReadEncoding();

  std::filesystem::path path_;
  std::int64_t size_;
  std::size_t block_;
  std::int64_t offset_ = 0;  // Of the next byte to read from the file.
  std::string buffer_;
  std::size_t begin_ = 0;  // The unread part of the buffer.
  std::size_t end_ = 0;
  char line_end_ = '\n';
  std::int64_t number_ = 0;
  bool terminated_ = false;
};

}  // namespace steptare::internal
