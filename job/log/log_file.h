// A log's file, which grows by whole texts only, so that a full disk leaves no torn line in it.
//
// It is opened and closed for each text, since a mounted bucket shows only what has been closed. In
// between it is locked, which tells readers that its writer lives. One thread at a time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/process/descriptor.h"

namespace steptare::internal {

// Far past the end, since some network file systems let nobody read what is locked.
inline constexpr std::int64_t kLockedByte = std::int64_t{1} << 62;

class LogFile {
 public:
  // The file will be `stem`.jsonl or, if that exists or was an earlier part, `stem`-2.jsonl and so
  // on.
  LogFile(std::filesystem::path folder, std::string stem);

  enum class Written {
    kAll,
    // For the others nothing was written, and the next text begins a new file.
    kLost,     // It was removed, replaced or cut.
    kRefused,  // The file system lets no closed file grow.
    kTooLong,  // The file system may upload all of it at each close.
  };
  // Makes the folder and the file first if need be. Throws std::system_error, after which nothing
  // of `text` counts and it may be called again.
  Written Append(std::string_view text);

  // The next text begins a new file.
  void Leave();
  void Unlock() { lock_.Close(); }

  const std::filesystem::path& path() const { return path_; }
  bool empty() const { return size_ == 0; }

 private:
  void Begin(std::string_view text);
  Written Extend(std::string_view text);
  // Gives zero or the error, and closes the file.
  int Write(Descriptor& file, std::string_view text);

  std::filesystem::path folder_;
  std::string stem_;
  std::filesystem::path path_;
  int number_ = 1;
  std::int64_t size_ = 0;
  bool torn_ = false;  // There may be bytes past size_.
  Descriptor lock_;
};

}  // namespace steptare::internal
