#include "cli/follower.h"

#include "job/join_attempts.h"
#include "trainer/stacks/locate.h"

namespace steptare::internal {

Follower::Follower(const LoggedRun& job, const Warn& warn, bool dense_end) {
  constexpr int kReadings = 240;
  const auto rank_of = [this](std::size_t log) {
    return last_attempt().logs[log].header.identity.rank;
  };
  const ReplayOptions options{
      .every = job.Wall() / kReadings,
      .dense_end = dense_end,
      .warn = warn,
      .on_tare = [=, this](std::size_t log, auto& record) { chronicle_.Add(record, rank_of(log)); },
      .on_event = [=, this](std::size_t log, auto& event) { chronicle_.Add(event, rank_of(log)); },
      .locate_stopped =
          [=, this](std::size_t log) {
            Wait place;
            const auto process = static_cast<pid_t>(last_attempt().logs[log].header.pid);
            const std::string stacks = Locate(place, {.process = process});
            chronicle_.SetStacks(rank_of(log),
                                 "stopped by a signal" +
                                     (place.where.empty() ? "" : " at " + place.where) + "\n" +
                                     stacks);
            return place;
          },
      .on_job =
          [this](const Snapshot& reading) { chronicle_.Add(reading, last_attempt().LastWrite()); }};
  for (const Attempt& attempt : job.attempts) {
    if (player_) earlier_ = Ranks();
    chronicle_.BeginAttempt(attempt.Start());
    player_.emplace(attempt, options).Play();
  }
}

std::map<int, Snapshot> Follower::Ranks() const {
  std::map<int, Snapshot> ranks = earlier_;
  for (std::size_t log = 0; log < last_attempt().logs.size(); ++log) {
    const Snapshot own = player_->OfLog(log);
    const auto [entry, is_new] = ranks.try_emplace(own.identity.rank, own);
    if (!is_new) entry->second = JoinAttempts({entry->second, own});
  }
  return ranks;
}

}  // namespace steptare::internal
