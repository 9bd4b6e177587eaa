// Follows a loop from one sighting to the next, and decides when it has stalled: docs/rules.md.
// It has no clock, thread or file: all that it knows comes in through its arguments.
//
//   moving --it stands still--> waiting --past its limit--> stalled --past abort_after--> abort
//      ^--it moves, or is at work--'---------------------------'
#pragma once

#include <optional>

#include "account/ledger/ledger.h"
#include "trainer/stalls/flight_recorder.h"
#include "trainer/stalls/stall_rule.h"

namespace steptare::internal {

// What the account shows at one moment.
struct Sighting {
  Place place;
  Wait wait;               // `waited` is the time since `place.since`.
  std::int64_t steps = 0;  // Of the wait's prefix.
  bool idle = false;       // A notebook or a prompt waits for its user.
  bool suspended = false;  // The process did not run for much of the time since the last sighting.
};

// What costs something to find out, and is asked only when a rule needs it. The counters only grow.
class Probes {
 public:
  virtual ~Probes() = default;
  virtual double BytesWritten() = 0;
  virtual Duration CpuTimeOfJob() = 0;  // With its workers.
  virtual Duration CpuTimeOfLoop() = 0;
  virtual std::optional<Collective> LatestCollective() = 0;
  // Fills in where the loop stands.
  virtual void Locate(Wait& wait) = 0;
};

class StallWatch {
 public:
  StallWatch(const StallRule& rule, bool has_ranks) : rule_(rule), has_ranks_(has_ranks) {}

  struct Verdict {
    std::optional<Wait> ended;  // The stall that is over.
    bool began = false;
    bool abort = false;
  };
  Verdict See(const Sighting& now, Probes& probes);
  // A compile, save or preparation has ended.
  void SeeTare(Category category, Duration took);

  bool stalled() const { return stalled_; }
  // The wait under way, once it has been located.
  std::optional<Wait> located() const { return located_ ? std::optional(wait_) : std::nullopt; }
  const StallRule& rule() const { return rule_; }

 private:
  void BeginWait(const Wait& wait, Verdict& verdict);
  void StartCountingAgain(Verdict& verdict);
  bool IsAtWork(bool compiling, Duration passed, Probes& probes);
  bool HasMovedBetweenPhases(Duration passed, Probes& probes);

  StallRule rule_;
  bool has_ranks_;
  Duration last_wall_{};

  // Of the wait under way. Its time leaves out that in which the process was suspended or at work.
  Time since_ = -1;
  Wait wait_;
  bool located_ = false;
  bool stalled_ = false;
  std::optional<double> bytes_written_;
  std::optional<Duration> job_cpu_;

  // Outside every phase the account shows no movement, so these do.
  Duration unchecked_{};
  Duration loop_cpu_{};
  std::optional<Collective> collective_;
  bool moved_since_located_ = false;
};

// A stall that the loop has left, maybe only because the wait failed.
struct PastStall {
  Wait wait;
  std::int64_t steps = 0;            // Of all prefixes, while it lasted.
  std::optional<Duration> ended_at;  // Empty if no sighting has shown its end yet.

  // Whether a run that ends badly now, at that line, has never really gone on from it.
  bool WasFatal(std::int64_t steps_now, Duration now, const std::string& where) const;
};

}  // namespace steptare::internal
