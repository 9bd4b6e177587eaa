// A new file that grows by whole texts only, so that a full disk leaves no torn line in it.
// It is locked while it is open, which tells readers that its writer lives. One thread at a time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace steptare::internal {

// Far past the end, since some network file systems let nobody read what is locked.
inline constexpr std::int64_t kLockedByte = std::int64_t{1} << 62;

class LogFile {
 public:
  // The file will be `stem`.jsonl or, if that exists, `stem`-2.jsonl and so on.
  LogFile(std::filesystem::path folder, std::string stem);
  ~LogFile();
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;

  // Writes all of `text` or none of it, making the folder and the file first if need be. Throws
  // std::system_error, after which it may be called again.
  void Append(std::string_view text);

  // Append opens it again. Throws std::system_error: a network file system may tell of a failed
  // write only now.
  void Close();

  // Whether the file was removed, replaced or cut. The next text then goes to a new one.
  bool Lost();

  const std::filesystem::path& path() const { return path_; }
  bool empty() const { return size_ == 0; }

 private:
  void Create();
  [[noreturn]] void TakeBack(int error);

  std::filesystem::path folder_;
  std::string stem_;
  std::filesystem::path path_;
  int descriptor_ = -1;
  std::int64_t size_ = 0;
  bool torn_ = false;  // There are bytes past size_.
};

}  // namespace steptare::internal
