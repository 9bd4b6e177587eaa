// Plays an attempt's logs side by side, in the order of their writing, through the merger that the
// live world view uses. Memory does not grow with the length of the logs.
#pragma once

#include <functional>
#include <vector>

#include "metrics/log/reading/jobs.h"
#include "steptare/world_view.h"

namespace steptare::internal {

// Logs are given by their index in Attempt::logs. Any of the functions may be left empty.
struct ReplayOptions {
  // About how much of the run lies between two readings. The first and last are always given.
  Duration every{};
  Warn warn;
  std::function<void(std::size_t log, const TareRecord&)> on_tare;
  // A reading of one rank.
  std::function<void(std::size_t log, const Snapshot&)> on_rank;
  // A reading of the job, after those of its ranks. With several ranks, `world` is set in it.
  std::function<void(const Snapshot&)> on_job;
};

// Returns the last reading of the job. Throws BadLog.
Snapshot Replay(const Attempt& attempt, const ReplayOptions& options);

// The attempts' last readings as one: counters summed, and gauges of the last.
Snapshot JoinAttempts(const std::vector<Snapshot>& attempts);

}  // namespace steptare::internal
