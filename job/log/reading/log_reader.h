// Reads one run log, record by record, in bounded memory. One thread at a time.
#pragma once

#include <deque>
#include <functional>
#include <limits>

#include "job/log/reading/line_reader.h"
#include "job/log/records.h"

namespace steptare::internal {

inline constexpr std::size_t kMaxNesting = 16;

// Takes what the user should know, although reading goes on.
using Warn = std::function<void(const std::string&)>;
inline void IgnoreWarning(const std::string& /*warning*/) {}

// JSON Lines of some other program.
class ForeignFile : public BadLog {
  using BadLog::BadLog;
};

using Setup = decltype(Snapshot::setup);

// What the first and the last lines of a log tell.
struct LogOutline : Extent {
  // Where a log went on in new files, the extent is its latest part, and these came before.
  std::vector<Extent> earlier_parts;
  LogHeader header;
  // The wall time and the date of the part's first snapshot, by which parts are put in order.
  std::optional<std::pair<Duration, UnixTime>> first_snapshot;
  // Of the last snapshot.
  void Note(const Snapshot& last, UnixTime written);
  std::string run_id;
  UnixTime last_write{};
  Duration wall{};
  std::int64_t first_step = 0;
  std::int64_t global_step = 0;
  // How far it may have come: one that was killed went on for some seconds.
  std::int64_t furthest_step = std::numeric_limits<std::int64_t>::max();
  bool made_steps = false;
  bool finished = false;
  Outcome outcome = Outcome::kRunning;
  bool superseded = false;  // See kSupersededGauge.
  // As it was at the first step, once SetupOf has read it.
  mutable std::shared_ptr<const Setup> setup;
  // In its attempt, 0 for the ranks of the script itself, and from 1 for each group of workers.
  int group = 0;
  // The last sign of life, by our own clock once the log was seen to grow.
  UnixTime heard{};
  // See MarkRunning.
  bool running = false;
  bool stopped = false;  // By a signal.
  bool silent = false;
};

const Setup& SetupOf(const LogOutline& log);

// Takes no longer for a long log. Throws BadLog for a bad header; other damage shows on reading.
LogOutline ReadOutline(const Extent& extent);

class LogReader {
 public:
  enum class Record { kTare, kSnapshot, kNone };

  LogReader(const LogOutline& log, Warn warn, std::size_t block = std::size_t{1} << 18);

  // Gives kNone at the end of the file. Throws BadLog.
  Record Next();

  // As LineReader's, for the latest part.
  void Follow(std::int64_t size);
  // Goes on in another file, which is being written, once those before are read.
  void AddPart(const Extent& part) { later_parts_.push_back(part); }

  // The latest of each. The snapshot is at zero before the first is read, and whole, but that it
  // has only the events since the one before.
  const TareRecord& tare() const { return tare_; }
  const Snapshot& snapshot() const { return snapshot_; }
  UnixTime written() const { return written_; }
  UnixTime last_sign() const { return std::max(written_, alive_); }

 private:
  std::optional<std::string_view> NextLine();
  void SkipTornLine(std::string_view line, const std::string& fault);
  void SkipUnknownRecord(std::string_view type);
  void WarnOfMissingTare() const;

  LineReader lines_;
  std::deque<Extent> later_parts_;
  std::size_t block_;
  bool following_;
  std::int64_t last_event_ = 0;
  Warn warn_;
  TareRecord tare_;
  Snapshot snapshot_;
  UnixTime written_;
  UnixTime alive_;
  Duration all_tare_{};
  Duration own_tare_{};  // Without nested phases.
  bool met_unknown_record_ = false;
};

}  // namespace steptare::internal
