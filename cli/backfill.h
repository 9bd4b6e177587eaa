// `steptare backfill`: a job's metrics with their times, as OpenMetrics for
// `promtool tsdb create-blocks-from openmetrics`.
#pragma once

#include <iosfwd>
#include <optional>

#include "cli/choose_job.h"

namespace steptare::reports {

struct BackfillOptions {
  // Between two samples of a series. By default 15 s, or less for a short job.
  std::optional<Duration> every;
  // So many samples are held to be written series by series. A larger job comes in several such
  // parts, which promtool takes although OpenMetrics has each family only once.
  std::size_t samples_per_part = 4'000'000;
};

// The metrics of every rank, and the world view if there are several. Throws internal::BadLog.
void WriteBackfill(const Job& job, const BackfillOptions& options, const Warn& warn,
                   std::ostream& out);

}  // namespace steptare::reports
