#include "base/process/replace_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <string>
#include <system_error>

#include "base/process/descriptor.h"
#include "base/text/format.h"

namespace steptare::internal {
namespace {

namespace fs = std::filesystem;

int ErrorOf(int result) { return result < 0 ? errno : 0; }

// An open file. No destructor flushes it, so a forked child cannot write its bytes again.
struct File final : std::streambuf {
  File(const fs::path& path, int flags) : own(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  ~File() override {
    // Closing is not enough: a loader's worker that was forked meanwhile shares the lock.
    if (locked) flock(own.Number(), LOCK_UN);
  }

  // False if another writer has the file, or renamed it between our open and our lock.
  bool Lock(const fs::path& path) {
    locked = flock(own.Number(), LOCK_EX | LOCK_NB) == 0;
    // Any other error means a file system without locks, which is no reason to lose a checkpoint.
    if (!locked && errno == EWOULDBLOCK) return false;
    struct stat opened{};
    struct stat named{};
    return fstat(own.Number(), &opened) == 0 && stat(path.c_str(), &named) == 0 &&
           opened.st_ino == named.st_ino;
  }

  std::streamsize xsputn(const char* data, std::streamsize size) override {
    if (std::ssize(pending) + size < kReplaceBuffer) {
      pending.append(data, size);
    } else {
      Flush({data, data + size});
    }
    return error == 0 ? size : 0;
  }
  int overflow(int character) override {
    const auto byte = static_cast<char>(character);
    return xsputn(&byte, 1) == 1 ? 0 : traits_type::eof();
  }
  void Flush(std::string_view more = {}) {
    for (std::string_view rest : {std::string_view(pending), more}) {
      while (!rest.empty() && error == 0) {
        const ssize_t written = write(own.Number(), rest.data(), rest.size());
        if (written >= 0) rest.remove_prefix(written);
        if (written < 0 && errno != EINTR) error = errno;
      }
    }
    pending.clear();
  }

  Descriptor own;
  int error = ErrorOf(own.Number());
  bool locked = false;
  std::string pending;
};

}  // namespace

void ReplaceFile(const fs::path& path, const std::function<void(std::ostream&)>& write,
                 const ReplaceOptions& options) {
  const std::string lead = "cannot write " + path.string();
  const auto refuse = [&](const std::string& why) {
    throw std::runtime_error(options.errors_name_the_file ? lead + ": " + why : why);
  };
  const auto check = [&](int error) {
    if (error == 0) return;
    const std::error_code code(error, std::generic_category());
    throw options.errors_name_the_file ? std::system_error(code, lead) : std::system_error(code);
  };
  std::error_code error;
  const fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  check(error.value());
  struct stat previous{};
  const bool replaces = stat(target.c_str(), &previous) == 0;
  if (!target.has_filename() || (replaces && !S_ISREG(previous.st_mode))) {
    refuse("it is a folder or a device; name a file");
  }
  const fs::path folder = target.parent_path();
  if (options.make_folders) fs::create_directories(folder, error);
  check(error.value());
  const fs::path aside = options.durable
                             ? fs::path(target) += ".partial"
                             : folder / (Format(".steptare-{}.tmp", std::random_device()()));
  if (options.on_aside) options.on_aside(aside);
  File file(aside, O_WRONLY | O_CREAT | (options.durable ? O_NOFOLLOW : O_EXCL));
  check(file.error);
  if (options.durable && !file.Lock(aside)) {
    refuse("another writer is saving to it; give each rank its own path");
  }
  try {
    check(ErrorOf(ftruncate(file.own.Number(), 0)));
    // Some file systems have no modes.
    if (options.mode || replaces)
      fchmod(file.own.Number(), options.mode.value_or((previous.st_mode & 0777) | S_IWUSR));
    std::ostream out(&file);
    write(out);
    file.Flush();
    check(file.error);
    // A network file system may report a full disk only when a descriptor is closed.
    check(ErrorOf(options.durable ? fsync(file.own.Number()) : close(dup(file.own.Number()))));
    check(ErrorOf(rename(aside.c_str(), target.c_str())));
  } catch (...) {
    unlink(aside.c_str());
    throw;
  }
  if (!options.durable) return;
  const File parent(folder, O_RDONLY | O_DIRECTORY);
  // Some network file systems cannot sync a folder.
  if (const int failure = ErrorOf(fsync(parent.own.Number())); failure != EINVAL) check(failure);
}

}  // namespace steptare::internal
