// Keeps a run's metrics in a file for node-exporter's textfile collector:
//
//   auto file = std::make_shared<steptare::Textfile>("/var/lib/prometheus/node-exporter");
//   run.AddExporter(file, file->options());
//
// Each version is written aside and renamed, so a reader sees a whole one or the one before. The
// run owns the exporter, and calls it from one thread.
#pragma once

#include <chrono>
#include <filesystem>
#include <span>

#include "steptare/exporter.h"

namespace steptare {

struct TextfileOptions {
  Duration interval = std::chrono::seconds(5);
  // How long the end of the run waits for a disk that hangs.
  Duration timeout = std::chrono::seconds(5);
  // Removes the file at the end, in place of the last version.
  bool delete_at_end = false;
};

class Textfile final : public Exporter {
 public:
  // `path` is a folder, or a file whose name ends in .prom. Missing folders are made. One that is
  // empty or holds a NUL throws std::invalid_argument.
  explicit Textfile(const std::filesystem::path& path, TextfileOptions options = {});

  // For Run::AddExporter.
  ExporterOptions options() const;

  // In a folder, steptare-RUN.rank-N.prom with the run's name percent-encoded. A file's name is
  // kept, with .rank-N added in a world of several ranks.
  std::filesystem::path File(const Identity& identity) const;

  // Throws std::system_error, and then leaves the version before in place.
  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override;

 private:
  std::filesystem::path path_;
  TextfileOptions options_;
};

}  // namespace steptare
