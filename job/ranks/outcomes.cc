#include "job/ranks/outcomes.h"

#include <algorithm>

namespace steptare::internal {
namespace {

// A killed rank's end is known only as its last sign of life, which may be this much earlier.
constexpr Duration kUnseen = std::chrono::seconds(10);

// The error that a rank gets when another has gone.
bool FollowsAnother(const RankView& rank) {
  const auto says = [&](const char* words) {
    return rank.message.find(words) != std::string::npos;
  };
  return rank.outcome == Outcome::kFailed &&
         (says("by peer") || says("Broken pipe") || says("remote process exited") ||
          rank.cause.ends_with("DistNetworkError"));
}

// A rank's own failure goes before a kill at about that time, which a launcher may have done.
Duration BlameAt(const RankView& rank, bool some_own_failure, Duration first_abort) {
  // A launcher ends the rest once a stall has ended one.
  if (rank.outcome == Outcome::kTerminated && rank.end_unix >= first_abort) return Duration::max();
  if (rank.outcome == Outcome::kKilled)
    return rank.end_unix + (some_own_failure ? kUnseen : Duration{});
  // Of ranks that a stall has ended, the culprit is one that was in no collective.
  const bool only_waited = rank.stalled && rank.wait && rank.wait->in_collective;
  return rank.end_unix + (FollowsAnother(rank) || only_waited ? 2 * kUnseen : Duration{});
}

}  // namespace

void JoinOutcomes(WorldView& view) {
  Snapshot& job = view.job;
  const bool some_own_failure = std::ranges::any_of(view.ranks, [](const RankView& rank) {
    return rank.outcome == Outcome::kFailed && !FollowsAnother(rank);
  });
  Duration first_abort = Duration::max();
  for (const RankView& rank : view.ranks) {
    if (rank.stalled && rank.outcome == Outcome::kFailed && !FollowsAnother(rank))
      first_abort = std::min(first_abort, rank.end_unix);
  }
  const auto blame = [&](int rank) {
    return BlameAt(view.ranks[rank], some_own_failure, first_abort);
  };
  bool running = false;
  job.stalled = false;
  for (int number = 0; number < std::ssize(view.ranks); ++number) {
    const RankView& rank = view.ranks[number];
    if (rank.stalled && (!job.stalled || !job.wait)) job.wait = rank.wait;
    job.stalled = job.stalled || rank.stalled;
    if (rank.state == RankState::kMissing || rank.outcome == Outcome::kFinished) continue;
    running = running || rank.outcome == Outcome::kRunning;
    if (rank.outcome == Outcome::kRunning) continue;
    if (!view.first_failed || blame(number) < blame(*view.first_failed)) view.first_failed = number;
  }
  // While others go on, a silent rank may yet come back.
  const bool awaited = running && !job.finished;
  if (view.first_failed &&
      !(awaited && view.ranks[*view.first_failed].outcome == Outcome::kKilled)) {
    const RankView& first = view.ranks[*view.first_failed];
    job.outcome = first.outcome;
    job.cause = first.cause;
    job.message = first.message;
    if (!job.stalled) job.wait = first.wait;
    return;
  }
  view.first_failed.reset();
  job.outcome = awaited ? Outcome::kRunning : Outcome::kFinished;
  job.cause = job.message = "";
}

}  // namespace steptare::internal
