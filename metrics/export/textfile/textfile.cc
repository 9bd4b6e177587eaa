#include "steptare/textfile.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <system_error>

#include "steptare/metrics_text.h"
#include "steptare/text.h"

namespace steptare {
namespace {

// With the rest of the name, well within the 255 bytes that file systems allow.
constexpr std::size_t kMaxRunBytes = 160;

// Distinct names stay distinct.
std::string FileNamePart(std::string_view name) {
  constexpr std::string_view kPlain =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.";
  constexpr std::string_view kHex = "0123456789ABCDEF";
  std::string part;
  for (const char character : name) {
    if (kPlain.find(character) != std::string_view::npos) {
      part += character;
    } else {
      const auto byte = static_cast<unsigned char>(character);
      part += {'%', kHex[byte / 16], kHex[byte % 16]};
    }
  }
  return ValidUtf8(part, kMaxRunBytes);
}

// Returns 0 or an errno.
int WriteAndClose(int descriptor, std::string_view text) {
  // node-exporter is another user, whatever our umask. Some file systems have no modes.
  fchmod(descriptor, 0644);
  int error = 0;
  while (!text.empty() && error == 0) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno != EINTR) {
      error = errno;
    }
  }
  // A network file system may report a full disk only now.
  if (close(descriptor) != 0 && error == 0) error = errno;
  return error;
}

void Replace(const std::filesystem::path& file, std::string_view text) {
  std::filesystem::create_directories(file.parent_path());
  // The collector reads only names that end in .prom.
  std::string aside = (file.parent_path() / ".steptare-XXXXXX").string();
  const int descriptor = mkostemp(aside.data(), O_CLOEXEC);
  int error = descriptor < 0 ? errno : WriteAndClose(descriptor, text);
  if (error == 0 && rename(aside.c_str(), file.c_str()) != 0) error = errno;
  if (error == 0) return;
  if (descriptor >= 0) unlink(aside.c_str());
  throw std::system_error(error, std::generic_category(), "cannot write " + file.string());
}

}  // namespace

Textfile::Textfile(const std::filesystem::path& path, TextfileOptions options) : options_(options) {
  if (path.empty() || path.native().find('\0') != std::string::npos) {
    throw std::invalid_argument("cannot write a text file at '" + Printable(path.native()) +
                                "': give a folder, or a file whose name ends in .prom");
  }
  // The job may change its working folder later.
  std::error_code error;
  path_ = std::filesystem::absolute(path, error);
  if (error) path_ = "." / path;
}

ExporterOptions Textfile::options() const {
  return {.name = "the text file",
          .error_kind = ErrorKind::kTextfile,
          .interval = options_.interval,
          .timeout = options_.timeout};
}

std::filesystem::path Textfile::File(const Identity& identity) const {
  const std::string ending = ".rank-" + std::to_string(identity.rank) + ".prom";
  if (path_.extension() != ".prom") {
    return path_ / ("steptare-" + FileNamePart(identity.run) + ending);
  }
  return identity.world_size == 1 ? path_ : std::filesystem::path(path_).replace_extension(ending);
}

void Textfile::Export(const Snapshot& snapshot, std::span<const TareEvent> /*events*/) {
  const std::filesystem::path file = File(snapshot.identity);
  if (!snapshot.finished || !options_.delete_at_end) {
    Replace(file, MetricsText(snapshot));
  } else if (unlink(file.c_str()) != 0 && errno != ENOENT) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(), "cannot remove " + file.string());
  }
}

}  // namespace steptare
