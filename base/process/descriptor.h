// A file descriptor of ours inside the job's process.
//
// The job may close it, as os.closerange does, and then get the same number for a file of its own.
// So the number is used and closed only while it still stands for the file that was opened. It
// takes no lock, so the child of a fork may close it. Any thread may ask for the number.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

namespace steptare::internal {

class Descriptor {
 public:
  Descriptor() = default;
  // Takes what `open` or the like has just returned. For -1, errno stays as that call left it.
  explicit Descriptor(int opened) { Reset(opened); }
  ~Descriptor() { Close(); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  void Reset(int opened) {
    const int error = errno;
    Close();
    // A job that has closed a standard stream would otherwise print into our file.
    if (const int standard = opened; standard >= 0 && standard <= STDERR_FILENO) {
      opened = fcntl(standard, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
      close(standard);
    }
    if (struct stat status{}; opened >= 0 && fstat(opened, &status) == 0) {
      device_ = status.st_dev;
      inode_ = status.st_ino;
      number_ = opened;
    }
    errno = error;
  }

  // -1 if it is not open, or no longer ours. Ask anew for each call that takes it.
  int Number() const { return IfOurs(number_); }

  // As close(2).
  int Close() {
    const int number = IfOurs(number_.exchange(-1));
    return number < 0 ? 0 : close(number);
  }

 private:
  int IfOurs(int number) const {
    struct stat status{};
    if (number < 0) return -1;
    // A file that a network file system has lost cannot tell who it is, but is still open.
    if (fstat(number, &status) != 0) return errno == ESTALE ? number : -1;
    return status.st_dev == device_ && status.st_ino == inode_ ? number : -1;
  }

  std::atomic<int> number_{-1};
  std::atomic<dev_t> device_{0};
  std::atomic<ino_t> inode_{0};
};

}  // namespace steptare::internal
