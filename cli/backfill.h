// `steptare backfill`: a job's metrics with their times, as OpenMetrics for
// `promtool tsdb create-blocks-from openmetrics`.
#pragma once

#include <iosfwd>
#include <optional>

#include "cli/excerpt.h"

namespace steptare::internal {

struct BackfillOptions {
  // Between two samples of a series. By default 15 s, less for a short job, and more where the size
  // demands it.
  std::optional<Duration> every;
  Excerpt excerpt;
  // So many samples are held to be written series by series. A larger job comes in several such
  // parts, which promtool takes although OpenMetrics has each family only once.
  std::size_t samples_per_part = 4'000'000;
};

// The metrics of every rank, and the world view if there are several. Throws BadLog.
void WriteBackfill(const LoggedRun& job, const BackfillOptions& options, const Warn& warn,
                   std::ostream& out);

}  // namespace steptare::internal
