// Reads a job's logs into its figures, and goes on as they grow. One thread at a time.
#pragma once

#include <map>
#include <optional>

#include "job/chronicle.h"
#include "job/log/reading/replay.h"
#include "job/log/reading/runs.h"

namespace steptare::internal {

class Follower {
 public:
  // Reads all that there is. Throws BadLog, as does ReadOn.
  Follower(const LoggedRun& job, const Warn& warn, bool dense_end);
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;
  ~Follower() = default;

  // Reads what was appended, and tells whether anything has changed.
  bool ReadOn(UnixTime now) { return player_->PlayOn(now).has_value(); }
  void TakeNewParts(const Attempt& longer) { player_->TakeNewParts(longer); }

  Job Figures(bool history = true) const;
  const Attempt& last_attempt() const { return player_->attempt(); }
  // By rank: its account, summed over the attempts.
  std::map<int, Snapshot> Ranks() const;

 private:
  std::string id_;
  Chronicle chronicle_;
  Snapshot latest_;
  std::optional<Player> player_;
  std::map<int, Snapshot> earlier_;
};

inline Job ReadJob(const LoggedRun& job, const Warn& warn) {
  return Follower(job, warn, /*dense_end=*/false).Figures();
}

}  // namespace steptare::internal
