// Plays an attempt's logs side by side, in the order of their writing, through the merger that the
// live world view uses. Memory does not grow with the length of the logs.
#pragma once

#include <functional>
#include <vector>

#include "job/job.h"
#include "job/log/reading/runs.h"
#include "job/ranks/world_merger.h"
#include "job/whole_job.h"

namespace steptare::internal {

// Logs are given by their index in Attempt::logs. Any of the functions may be left empty.
struct ReplayOptions {
  // About how much of the run lies between two readings. The first and last are always given.
  Duration every{};
  // Makes that less towards the end, for who looks at the latest minutes of a long run.
  bool dense_end = false;
  Warn warn;
  std::function<void(std::size_t log, const TareRecord&)> on_tare;
  std::function<void(std::size_t log, const Event&)> on_event;
  // A reading of one rank.
  std::function<void(std::size_t log, const Snapshot&)> on_rank;
  // Where the writer of a log stands, while a signal has it stopped. Asked once for each stop.
  std::function<Wait(std::size_t log)> locate_stopped;
  // A reading of the job, after those of its ranks. With several ranks, `world` is set in it.
  std::function<void(const Snapshot&)> on_job;
};

class Player {
 public:
  Player(Attempt attempt, ReplayOptions options);

  // Returns the last reading of the job. Throws BadLog.
  Snapshot Play();

  // After Play, while some log is running: plays what has been appended since, and gives a reading
  // if anything has changed. Throws BadLog, also if a log has shrunk.
  std::optional<Snapshot> PlayOn(UnixTime now);

  // Takes the parts in which running logs have gone on, for PlayOn to play. `longer` is the same
  // attempt as it is now.
  void TakeNewParts(const Attempt& longer);

  const Attempt& attempt() const { return attempt_; }
  // The latest reading of one log, with the outcome `killed` if its writer is gone.
  Snapshot OfLog(std::size_t log) const;
  News NewsAt(UnixTime now) const;

 private:
  struct Track {
    LogReader reader;
    bool started = false;
    bool done = false;
    bool has_new_part = false;
    std::optional<Wait> stopped_at;
  };

  // The logs from `first` up to `end` are one process, or the ranks of one process group.
  struct Group {
    std::size_t first = 0;
    std::size_t end = 0;
    std::optional<WorldMerger> merger;
    Process so_far;
    bool is_final = false;
  };

  Group& GroupOf(std::size_t log) { return groups_[attempt_.logs[log].group]; }
  Snapshot GroupSoFar(Group& group, bool last);
  void Advance(std::size_t log, UnixTime now);
  void Merge(std::size_t log);
  Snapshot JobSoFar(bool last);

  Attempt attempt_;
  ReplayOptions options_;
  std::vector<Track> tracks_;
  std::vector<Group> groups_;
  std::vector<TareEvent> events_;
};

inline Snapshot Replay(const Attempt& attempt, const ReplayOptions& options) {
  return Player(attempt, options).Play();
}

}  // namespace steptare::internal
