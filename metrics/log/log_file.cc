#include "metrics/log/log_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace steptare::internal {
namespace {

[[noreturn]] void Fail(int error, const char* action, const std::filesystem::path& path) {
  throw std::system_error(error, std::generic_category(),
                          std::string("cannot ") + action + " " + path.string());
}

}  // namespace

LogFile::LogFile(std::filesystem::path folder, std::string stem)
    : folder_(std::move(folder)), stem_(std::move(stem)) {}

LogFile::~LogFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void LogFile::Create() {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) Fail(error.value(), "make the folder", folder_);
  for (int number = 1; descriptor_ < 0; ++number) {
    path_ = folder_ / (stem_ + (number == 1 ? "" : "-" + std::to_string(number)) + ".jsonl");
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0 && errno != EEXIST) Fail(errno, "create", path_);
  }
  // Where the file system has no locks, readers go by the time of the last line.
  struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = kLockedByte, .l_len = 1};
  fcntl(descriptor_, F_SETLK, &lock);
}

bool LogFile::Lost() {
  struct stat own{};
  struct stat named{};
  if (descriptor_ < 0) return false;
  if (fstat(descriptor_, &own) != 0      ? errno != ESTALE
      : stat(path_.c_str(), &named) != 0 ? errno != ENOENT && errno != ENOTDIR && errno != ESTALE
                                         : own.st_ino == named.st_ino && own.st_size >= size_) {
    return false;
  }
  close(std::exchange(descriptor_, -1));
  if (own.st_ino == named.st_ino && named.st_size == 0) unlink(path_.c_str());
  size_ = 0;
  torn_ = false;
  return true;
}

void LogFile::Append(std::string_view text) {
  if (descriptor_ < 0 && size_ == 0) Create();
  if (descriptor_ < 0) descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor_ < 0) Fail(errno, "open", path_);
  if (torn_ && ftruncate(descriptor_, size_) != 0) Fail(errno, "write", path_);
  torn_ = false;
  std::int64_t end = size_;
  while (!text.empty()) {
    const ssize_t written = pwrite(descriptor_, text.data(), text.size(), end);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) TakeBack(written < 0 ? errno : ENOSPC);
    end += written;
    text.remove_prefix(written);
  }
  size_ = end;
}

void LogFile::TakeBack(int error) {
  if (size_ > 0) {
    torn_ = ftruncate(descriptor_, size_) != 0;
  } else {
    // A file without a header is no log.
    close(std::exchange(descriptor_, -1));
    unlink(path_.c_str());
  }
  Fail(error, "write", path_);
}

void LogFile::Close() {
  if (close(std::exchange(descriptor_, -1)) != 0) Fail(errno, "write", path_);
}

}  // namespace steptare::internal
