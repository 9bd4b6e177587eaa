// How much of a long run `trace` and `backfill` write.
#pragma once

#include <cstdint>

#include "cli/choose_run.h"

namespace steptare::internal {

struct Excerpt {
  // In the job's wall time.
  Duration from{};
  Duration to = Duration::max();
  // What the output is thinned to, about.
  double bytes = 100e6;
  // Told the share of the job that has been read.
  std::function<void(double)> progress = [](double) {};

  bool Has(Duration at) const { return at >= from && at <= to; }
  Duration Length(const LoggedRun& job) const {
    return std::max(std::min(to, job.Wall()) - from, Duration{});
  }
};

}  // namespace steptare::internal
