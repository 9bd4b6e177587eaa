#include "trainer/stalls/stall_watch.h"

#include <algorithm>
#include <utility>

namespace steptare::internal {
namespace {

constexpr double kBytesASecondAtWork = 1e6;
constexpr double kShareOfACoreAtWork = 0.15;
// A thread that only waits has less than this between two checks.
constexpr Duration kCpuTimeOfMoving = std::chrono::microseconds(500);
// From an exception to the end of the run: unwinding, a traceback, the job's own clean-up.
constexpr Duration kLongestDying = std::chrono::seconds(10);

}  // namespace

void StallWatch::SeeTare(Category category, Duration took) {
  // A compile is judged by the time in which it does nothing.
  rule_.LearnTare(std::string(Name(category)), category == Category::kCompile ? Duration{} : took);
}

StallWatch::Verdict StallWatch::See(const Sighting& now, Probes& probes) {
  Verdict verdict;
  const Duration wall = Duration(now.place.since) + now.wait.waited;
  const Duration passed = std::min(wall - std::exchange(last_wall_, wall), now.wait.waited);
  if (std::exchange(since_, now.place.since) != now.place.since ||
      now.wait.category != wait_.category || now.idle) {
    BeginWait(now.wait, verdict);
  }
  if (!now.suspended && !now.idle) wait_.waited += passed;
  if (now.wait.waited > passed &&
      IsAtWork(now.place.category == Category::kCompile, passed, probes))
    StartCountingAgain(verdict);
  // There only the time in one collective is a wait, and not the work before or after it.
  const bool is_between = !now.place.in_phase && now.place.category == Category::kOther;
  if (has_ranks_ && is_between && HasMovedBetweenPhases(passed, probes)) {
    StartCountingAgain(verdict);
    wait_ = {.prefix = wait_.prefix, .category = wait_.category};
    moved_since_located_ = true;
  }
  bool has_looked = false;
  const auto look = [&] {
    if (!std::exchange(has_looked, true)) probes.Locate(wait_);
    located_ = true;
    moved_since_located_ = false;
    loop_cpu_ = probes.CpuTimeOfLoop();
  };
  // Where a rank waits may explain another's stall, and tells which limit holds.
  const Duration unseen = is_between && !located_ && !now.idle ? now.wait.waited : wait_.waited;
  if (has_ranks_ && (!located_ || moved_since_located_) && unseen >= rule_.Shortest()) look();
  const auto counts = [&] {
    return !is_between || (wait_.in_collective && unchecked_ == Duration::zero());
  };
  const auto is_overdue = [&] {
    const bool vague = now.place.undecided && now.wait.part.empty();
    return counts() && wait_.waited >= rule_.Limit(wait_, now.steps, vague);
  };
  if (!stalled_ && is_overdue()) {
    look();  // It may have gone on within its step, and into a collective.
    stalled_ = verdict.began = is_overdue();
  }
  verdict.abort = stalled_ && counts() && rule_.Aborts(wait_.waited);
  return verdict;
}

void StallWatch::BeginWait(const Wait& wait, Verdict& verdict) {
  if (wait_.waited > Duration::zero()) rule_.Learn(wait_, stalled_);
  if (std::exchange(stalled_, false)) verdict.ended = wait_;
  wait_ = {.prefix = wait.prefix, .category = wait.category, .part = wait.part};
  located_ = false;
  bytes_written_.reset();
  job_cpu_.reset();
}

void StallWatch::StartCountingAgain(Verdict& verdict) {
  if (stalled_) BeginWait(Wait(wait_), verdict);
  wait_.waited = {};
}

// A compile is, while the job computes. Under a learnt limit so is anything that writes much, such
// as a save that nobody marked.
bool StallWatch::IsAtWork(bool compiling, Duration passed, Probes& probes) {
  const auto growth = [](auto& last, auto now) {
    return now - std::exchange(last, now).value_or(now);
  };
  if (compiling)
    return Seconds(growth(job_cpu_, probes.CpuTimeOfJob())) > kShareOfACoreAtWork * Seconds(passed);
  return rule_.learns() && growth(bytes_written_, probes.BytesWritten()) >
                               kBytesASecondAtWork * std::max(Seconds(passed), 1.0);
}

bool StallWatch::HasMovedBetweenPhases(Duration passed, Probes& probes) {
  unchecked_ += passed;
  if (unchecked_ < rule_.Shortest() / 4) return false;
  unchecked_ = {};
  const std::optional<Collective> before = std::exchange(collective_, probes.LatestCollective());
  const Duration cpu = probes.CpuTimeOfLoop();
  const bool ran = cpu - std::exchange(loop_cpu_, cpu) > kCpuTimeOfMoving;
  // NCCL spins while it waits.
  return collective_ != before || (ran && !(collective_ && collective_->open));
}

bool PastStall::WasFatal(std::int64_t steps_now, Duration now, const std::string& where) const {
  // The step that an exception leaves counts too.
  return steps_now <= steps + 1 &&
         (now - ended_at.value_or(now) <= kLongestDying || (!where.empty() && where == wait.where));
}

}  // namespace steptare::internal
