#include "steptare/textfile.h"

#include <unistd.h>

#include <cerrno>
#include <stdexcept>
#include <system_error>

#include "base/process/replace_file.h"
#include "base/text/format.h"
#include "base/text/text.h"
#include "job/whole_job.h"
#include "metrics/metrics_text.h"

namespace steptare {
namespace {

// With the rest of the name, well within the 255 bytes that file systems allow.
constexpr std::size_t kMaxRunBytes = 160;

// Distinct names stay distinct.
std::string FileNamePart(std::string_view name) {
  return ValidUtf8(PercentEncoded(name), kMaxRunBytes);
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
          .timeout = options_.timeout,
          .amend = !options_.delete_at_end};
}

std::filesystem::path Textfile::File(const Identity& identity) const {
  const std::string ending = Format(".rank-{}.prom", identity.rank);
  if (path_.extension() != ".prom") {
    return path_ / ("steptare-" + FileNamePart(identity.run) + ending);
  }
  return identity.world_size == 1 ? path_ : std::filesystem::path(path_).replace_extension(ending);
}

void Textfile::Export(const Snapshot& snapshot, std::span<const TareEvent> /*events*/) {
  if (internal::HasMadeWay(internal::WholeJob(snapshot))) return;
  const std::filesystem::path file = File(snapshot.identity);
  if (!snapshot.finished || !options_.delete_at_end) {
    // node-exporter is another user, whatever our umask.
    internal::ReplaceFile(file, [&](std::ostream& out) { out << MetricsText(snapshot); },
                          {.mode = 0644});
  } else if (unlink(file.c_str()) != 0 && errno != ENOENT) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(), "cannot remove " + file.string());
  }
}

}  // namespace steptare
