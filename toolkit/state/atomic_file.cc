#include "toolkit/state/atomic_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <system_error>

namespace steptare {
namespace {

[[noreturn]] void Fail(int error, const std::string& action, const std::filesystem::path& path) {
  throw std::system_error(error, std::generic_category(), action + " " + path.string());
}

// False if another writer has the file, or renamed it between our open and our lock.
bool Lock(int descriptor, const std::filesystem::path& path) {
  // Any other error means a file system without locks, which is no reason to lose a checkpoint.
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  struct stat opened{};
  struct stat named{};
  return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

AtomicFile::AtomicFile(const std::filesystem::path& path)
    : path_(std::filesystem::weakly_canonical(std::filesystem::absolute(path))),
      partial_(path_.string() + ".partial") {
  struct stat previous{};
  const bool replaces = stat(path_.c_str(), &previous) == 0;
  if (!path_.has_filename() || (replaces && !S_ISREG(previous.st_mode))) {
    throw std::runtime_error("it is a folder or a device; name a file");
  }
  std::error_code error;
  std::filesystem::create_directories(path_.parent_path(), error);
  if (error) Fail(error.value(), "making", path_.parent_path());
  descriptor_ = open(partial_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor_ < 0) Fail(errno, "opening", partial_);
  if (!Lock(descriptor_, partial_)) {
    close(descriptor_);
    throw std::runtime_error("another writer is saving to it; give each rank its own path");
  }
  if (ftruncate(descriptor_, 0) != 0) error_ = errno;
  if (replaces) fchmod(descriptor_, (previous.st_mode & 0777) | S_IWUSR);
}

AtomicFile::~AtomicFile() {
  if (!renamed_) unlink(partial_.c_str());
  close(descriptor_);
}

void AtomicFile::Write(const void* data, size_t size) noexcept {
  const char* next = static_cast<const char*>(data);
  while (size > 0 && error_ == 0) {
    const ssize_t written = write(descriptor_, next, size);
    if (written >= 0) {
      next += written;
      size -= written;
    } else if (errno != EINTR) {
      error_ = errno;
    }
  }
}

void AtomicFile::Commit() {
  if (error_ != 0) Fail(error_, "writing", partial_);
  if (fsync(descriptor_) != 0) Fail(errno, "syncing", partial_);
  if (std::rename(partial_.c_str(), path_.c_str()) != 0) Fail(errno, "renaming", partial_);
  renamed_ = true;
  const int folder = open(path_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) Fail(errno, "opening", path_.parent_path());
  const int error = fsync(folder) == 0 ? 0 : errno;
  close(folder);
  // Some network file systems cannot sync a folder.
  if (error != 0 && error != EINVAL) Fail(error, "syncing", path_.parent_path());
}

}  // namespace steptare
