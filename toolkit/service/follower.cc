#include "toolkit/service/follower.h"

#include "base/text/format.h"
#include "job/join_attempts.h"
#include "trainer/stacks/locate.h"

namespace steptare::internal {

Follower::Follower(const LoggedRun& job, const Warn& warn, bool dense_end) : id_(job.id) {
  constexpr int kReadings = 240;
  const auto rank_of = [this](std::size_t log) {
    return last_attempt().logs[log].header.identity.rank;
  };
  // A worker's times count from its own start.
  const auto delay_of = [this](std::size_t log) {
    const LogOutline& own = last_attempt().logs[log];
    return own.group > 0 ? own.header.start - last_attempt().lead().header.start : Duration{};
  };
  const ReplayOptions options{
      .every = job.Wall() / kReadings,
      .dense_end = dense_end,
      .warn = warn,
      .on_tare =
          [=, this](std::size_t log, TareRecord record) {
            record.event.start += delay_of(log);
            chronicle_.Add(record, rank_of(log));
          },
      .on_event =
          [=, this](std::size_t log, Event event) {
            event.at += delay_of(log);
            chronicle_.Add(event, rank_of(log));
          },
      .locate_stopped =
          [=, this](std::size_t log) {
            Wait place;
            const auto process = static_cast<pid_t>(last_attempt().logs[log].header.pid);
            const std::string stacks = Locate(place, {.process = process});
            chronicle_.SetStacks(rank_of(log),
                                 Format("stopped by a signal{}\n{}",
                                        place.where.empty() ? "" : " at " + place.where, stacks));
            return place;
          },
      .on_job =
          [this](const Snapshot& reading) {
            if (last_attempt().logs.back().group > 0) latest_ = reading;
            chronicle_.Add(reading, last_attempt().LastWrite());
          }};
  for (const Attempt& attempt : job.attempts) {
    if (player_) earlier_ = Ranks();
    chronicle_.BeginAttempt(attempt.Start());
    player_.emplace(attempt, options).Play();
  }
}

Job Follower::Figures(bool history) const {
  Job job = chronicle_.Figures(history);
  job.id = id_;
  job.user = last_attempt().lead().header.user;
  job.news = player_->NewsAt(std::chrono::system_clock::now());
  return job;
}

std::map<int, Snapshot> Follower::Ranks() const {
  std::map<int, Snapshot> ranks = earlier_;
  const auto add = [&](const Snapshot& own) {
    const auto [entry, is_new] = ranks.try_emplace(own.identity.rank, own);
    if (!is_new) entry->second = JoinAttempts({entry->second, own});
  };
  const Attempt& attempt = last_attempt();
  const bool is_summed = attempt.IsSummed();
  for (std::size_t log = 0; log < attempt.logs.size() && !is_summed; ++log) {
    if (attempt.IsARank(attempt.logs[log])) add(player_->OfLog(log));
  }
  if (is_summed || ranks.empty()) add(latest_);
  return ranks;
}

}  // namespace steptare::internal
