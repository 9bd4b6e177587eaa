// Something that is handed a run's snapshots: see Run::AddExporter. Each exporter has a thread of
// its own, so one that is stuck delays neither the loop nor another exporter.
#pragma once

#include <chrono>
#include <span>
#include <string>

#include "steptare/snapshot_source.h"
#include "steptare/tare_event.h"

namespace steptare {

class Exporter {
 public:
  virtual ~Exporter() = default;

  // Called at once, then at every interval, and a last time with `snapshot.finished`. `events`
  // is the tare that has ended since the call before, all that ended before `snapshot` included.
  // An exception is counted and logged, and the calls go on. It may outlive the run, if stuck.
  virtual void Export(const Snapshot& snapshot, std::span<const TareEvent> events) = 0;
};

struct ExporterOptions {
  std::string name = "exporter";  // For messages.
  ErrorKind error_kind = ErrorKind::kExporter;
  Duration interval = std::chrono::seconds(5);
  // How long the end of the run waits for the last call.
  Duration timeout = std::chrono::seconds(5);
  // Where only its destructor ended the run, and the process then exits with a status other than 0:
  // whether it is called once more, with the outcome `failed`.
  bool amend = false;
};

}  // namespace steptare
