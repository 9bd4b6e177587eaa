// The figures that go to an experiment tracker, such as TensorBoard. A plain value, and a class for
// one thread at a time.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "steptare/snapshot.h"

namespace steptare::internal {

struct TrackedPoint {
  std::int64_t global_step = 0;
  std::map<std::string, double> values;  // Summary keys, after `steptare/`.
};

class TrackedPoints {
 public:
  // The job's figures so far, if it has made a step since the last point. Unless it is the `last`,
  // a point is due each second at first, and less often as the run gets older.
  std::optional<TrackedPoint> Next(const Snapshot& own, bool last);

 private:
  std::optional<std::int64_t> step_;
  Duration due_{};
};

}  // namespace steptare::internal
