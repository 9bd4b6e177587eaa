#include "job/log/log_file.h"

#include <sys/vfs.h>

#include <system_error>
#include <tuple>
#include <utility>

#include "base/text/format.h"

namespace steptare::internal {
namespace {

constexpr std::int64_t kMaxUploadedBytes = 1 << 20;

[[noreturn]] void Fail(int error, const char* action, const std::filesystem::path& path) {
  throw std::system_error(error, std::generic_category(),
                          std::string("cannot ") + action + " " + path.string());
}

// Buckets are mounted through FUSE.
bool MayBeABucket(const std::filesystem::path& folder) {
  constexpr auto kFuseMagic = 0x65735546;
  struct statfs system{};
  return statfs(folder.c_str(), &system) == 0 && system.f_type == kFuseMagic;
}

bool IsRefusal(int error) {
  return error == EPERM || error == EOPNOTSUPP || error == ESPIPE || error == EINVAL ||
         error == ENOSYS;
}

}  // namespace

LogFile::LogFile(std::filesystem::path folder, std::string stem)
    : folder_(std::move(folder)), stem_(std::move(stem)) {}

LogFile::Written LogFile::Append(std::string_view text) {
  if (empty()) return Begin(text), Written::kAll;
  const Written written = Extend(text);
  if (written != Written::kAll) Leave();
  return written;
}

void LogFile::Leave() {
  number_ += empty() ? 0 : 1;
  size_ = 0;
  torn_ = false;
}

void LogFile::Begin(std::string_view text) {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) Fail(error.value(), "make the folder", folder_);
  Descriptor file;
  for (;; ++number_) {
    path_ =
        folder_ / (Format("{}{}.jsonl", stem_, number_ == 1 ? "" : "-" + std::to_string(number_)));
    file.Reset(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file.Number() >= 0) break;
    if (errno != EEXIST) Fail(errno, "create", path_);
  }
  if (const int fault = Write(file, text); fault != 0) {
    unlink(path_.c_str());  // A file without a header is no log.
    Fail(fault, "write", path_);
  }
}

LogFile::Written LogFile::Extend(std::string_view text) {
  if (size_ >= kMaxUploadedBytes && MayBeABucket(folder_)) return Written::kTooLong;
  Descriptor file(open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.Number() < 0 || fstat(file.Number(), &status) != 0) {
    if (errno == ENOENT || errno == ENOTDIR || errno == ESTALE) return Written::kLost;
    if (IsRefusal(errno)) return Written::kRefused;
    Fail(errno, "open", path_);
  }
  // By its length, since the numbers of files do not last on every file system.
  if (torn_ ? status.st_size < size_ : status.st_size != size_) return Written::kLost;
  if (status.st_size > size_ && ftruncate(file.Number(), size_) != 0) Fail(errno, "write", path_);
  const int fault = Write(file, text);
  if (IsRefusal(fault)) return Written::kRefused;
  if (fault != 0) Fail(fault, "write", path_);
  return Written::kAll;
}

int LogFile::Write(Descriptor& file, std::string_view text) {
  int fault = 0;
  for (std::size_t done = 0; done < text.size() && fault == 0;) {
    const ssize_t written =
        pwrite(file.Number(), text.data() + done, text.size() - done, size_ + done);
    if (written > 0) done += written;
    if (written == 0 || (written < 0 && errno != EINTR)) fault = written == 0 ? ENOSPC : errno;
  }
  if (fault != 0 && !IsRefusal(fault)) std::ignore = ftruncate(file.Number(), size_);
  // A network file system may tell of a failed write only now.
  if (file.Close() != 0 && fault == 0) fault = errno;
  torn_ = fault != 0;
  if (fault == 0) size_ += std::ssize(text);
  // Closing has dropped the lock. Where the file system has none, readers go by the last line's
  // time.
  lock_.Reset(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct flock lock{.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = kLockedByte, .l_len = 1};
  fcntl(lock_.Number(), F_SETLK, &lock);
  return fault;
}

}  // namespace steptare::internal
