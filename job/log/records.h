// The records of a run log, and how each is written: docs/run-log.md. Pure functions, each of which
// appends one line. Later releases may add keys and record types without a new format version.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/text/wording.h"
#include "steptare/snapshot.h"
#include "steptare/tare_event.h"

namespace steptare::internal {

inline constexpr std::string_view kLogFormat = "steptare-run-log";
inline constexpr int kLogVersion = 1;
// The category of a nested phase.
inline constexpr std::string_view kNestedCategory = "nested";
// About nine years: longer times are damage, and sums of shorter ones cannot overflow.
inline constexpr Duration kLongestTime{std::int64_t{1} << 58};

struct LogHeader {
  Identity identity;
  std::string steptare_version;
  // The rest tells one job's ranks and attempts from another's.
  UnixTime start{};
  std::string host;
  std::string user;
  std::int64_t pid = 0;
  std::int64_t parent_pid = 0;
  std::string job_id;
  std::string master_port;
  std::int64_t restart_count = 0;
  // Slurm's own, since a launcher inside its job has another id and count after each requeue.
  std::string scheduler_job;
  std::int64_t scheduler_restarts = 0;
  // Of a worker: the OwnId of the process that started it.
  std::string starter;
  // Of a part that will never grow: within how long the next one is due.
  Duration next_part{};

  bool operator==(const LogHeader&) const = default;
};

// Of a run that begins with this log, such as train-20231114-221320-5f0c2a91.
std::string OwnId(const LogHeader& header);

// What the names of a run's files begin with. It is safe in any file system and shell.
std::string FileLead(std::string_view run);

// In the names of the files of that starter's workers.
inline std::string WorkerMark(const std::string& starter) {
  return ".of-" + starter.substr(starter.rfind('-') + 1);
}

// The `steptare run` that this process is below, from STEPTARE_COMMAND, which holds MARK:FOLDER.
// The mark goes into the names of its logs, and it writes one into the folder whatever else it is
// told. The Python package sets both before its first run, since it chooses the folders itself.
struct CommandAbove {
  std::string mark;
  std::string folder;
};
CommandAbove& TheCommand();

// The header of this process's log.
LogHeader HeaderOf(const Identity& identity, UnixTime start);

// One piece of tare or, where the size limit demands it, the sum of several of one kind.
struct TareRecord {
  TareEvent event;  // Of a sum: the steps of the last piece and the start of the first.
  std::int64_t pieces = 1;

  bool operator==(const TareRecord&) const = default;
};

void AppendHeader(std::string& out, const LogHeader& header);

void AppendTare(std::string& out, const TareRecord& record);

// Leaves out the events and details that `before` has and, unless the run has finished, the
// prefixes. A lean record has only a few scalars and gauges, and the others stay as they were.
void AppendSnapshot(std::string& out, Snapshot snapshot, const Snapshot& before, UnixTime now,
                    bool lean = false);

// What a reader knows after a lean record of `snapshot`.
Snapshot Lean(Snapshot snapshot, const Snapshot& before);

// A sign of life.
void AppendAlive(std::string& out, UnixTime now);

// After the end, where the process's exit status says that the run did not finish after all.
void AppendOutcome(std::string& out, const Snapshot& snapshot);

}  // namespace steptare::internal
