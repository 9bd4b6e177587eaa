// All that the findings, the page and `compare` know of a job. A plain value.
#pragma once

#include <string>
#include <vector>

#include "metrics/findings/compile_tally.h"
#include "metrics/findings/measure.h"
#include "steptare/world_view.h"

namespace steptare::reports {

struct AttemptFigures {
  internal::UnixTime start;
  // Since the attempt before fell silent.
  Duration downtime{};
  // Steps that an earlier attempt had done already, and those before it that no log shows.
  std::int64_t repeated_steps = 0;
  std::int64_t unlogged_steps = 0;
  // The job's wall time at its start.
  Duration offset{};
  // Oldest first, a few hundred for the whole job, and never none.
  std::vector<Snapshot> readings;
  std::shared_ptr<const WorldView> world;  // Null for one rank.

  const Snapshot& last() const { return readings.back(); }
};

// Between two readings, in the job's wall time.
struct Stretch {
  Duration start{};
  Duration end{};
  double amount = 0;
  Duration net{};
  Duration gross{};
};

// One of the equal parts of the job's wall time in which a compile began.
struct CompileMark {
  Duration start{};  // Of the longest.
  Duration longest{};
  std::int64_t count = 0;
};

struct JobFigures {
  Snapshot total;
  std::vector<AttemptFigures> attempts;
  CompileTally compiles;
  std::vector<CompileMark> compile_marks;

  bool HasRanks() const;
  Duration Downtime() const;
  std::int64_t RepeatedSteps() const;
  // In order, and each with some work and net time: a reading that adds none is passed over.
  std::vector<Stretch> Stretches(const std::string& prefix, Measure measure) const;
};

}  // namespace steptare::reports
