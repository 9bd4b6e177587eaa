// When a wait is a stall: docs/stalls.md. It reads no clock and does no I/O.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "steptare/snapshot.h"

namespace steptare::internal {

class StallRule {
 public:
  static constexpr Duration kShortest = std::chrono::minutes(1);
  // For what the run has not shown yet.
  static constexpr Duration kUnknown = std::chrono::minutes(15);
  // Another rank may be in its first long save. It is under the ten minutes at which NCCL gives up.
  static constexpr Duration kInCollective = std::chrono::minutes(8);

  StallRule(std::optional<Duration> stall_after, std::optional<Duration> abort_after)
      : stall_after_(stall_after), abort_after_(abort_after) {}

  // A wait of that kind has ended. Tare is known from its first end on.
  void Learn(const std::string& prefix, const std::string& category, Duration waited, bool is_tare);

  // `steps` are those of its prefix. It is `vague` between the calls of an inferred loop.
  Duration Limit(const Wait& wait, std::int64_t steps, bool vague) const;
  // The least that Limit gives.
  Duration Shortest() const { return Capped(kShortest); }

 private:
  Duration Capped(Duration learnt) const;

  std::optional<Duration> stall_after_;
  std::optional<Duration> abort_after_;
  std::map<std::pair<std::string, std::string>, Duration> longest_;
  std::set<std::string> known_tare_;
};

}  // namespace steptare::internal
