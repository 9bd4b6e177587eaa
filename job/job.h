// All that is known of a job, from its own process or from its logs. Every view is drawn from one.
// A plain value.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "account/snapshot/headline.h"
#include "job/compile_tally.h"
#include "steptare/world_view.h"

namespace steptare::internal {

struct AttemptFigures {
  UnixTime start;
  UnixTime last_write;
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
  // The latest stalls of the rank that had most, numbered from 1, each with its place as its text.
  std::vector<Event> stalls;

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

// Compiles, checkpoints or stalls that began close together.
struct Mark {
  std::string kind;
  Duration start{};
  Duration longest{};
  std::int64_t count = 1;
};

// The time from the first start to the last sign of life, over all attempts.
struct Goodput {
  Duration elapsed{};
  Duration lasting{};  // The net time of the steps that were not done again.
  Duration downtime{};
  Duration startup{};  // Outside every phase, preparing, the first compiles and warm-up.
  Duration repeated{};
  std::int64_t repeated_steps = 0;
};

// How new the figures of a running job are.
struct News {
  UnixTime heard;  // The last time from the process that has been quiet for longest.
  Duration age{};
  bool silent = false;  // For longer than a live one is.
  // A rank that a signal has stopped, and its line.
  std::optional<std::pair<int, std::string>> stopped;
};

struct Job {
  std::string id;
  std::string user;  // Empty if the logs do not say.
  News news;
  Snapshot total;
  std::vector<AttemptFigures> attempts;
  CompileTally compiles;
  std::vector<Mark> marks;
  // By rank: the text of its latest stall.
  std::map<int, std::string> stacks;

  bool HasRanks() const;
  Goodput Spent() const;
  // What "now" means: the latest 30 s, less of a young job, and more where steps are long.
  Duration RecentSpan() const;
  // In order, and each with some work and net time: a reading that adds none is passed over.
  std::vector<Stretch> Stretches(const std::string& prefix, const Measure& measure) const;
};

// With nested phases that are the work itself as parts of it: see Folded.
Job Folded(Job job);

}  // namespace steptare::internal
