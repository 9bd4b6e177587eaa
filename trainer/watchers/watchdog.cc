#include "trainer/watchers/watchdog.h"

#include <algorithm>
#include <thread>

#include "metrics/snapshot/endings.h"
#include "metrics/text/wording.h"
#include "steptare/logging.h"
#include "steptare/snapshot_source.h"
#include "trainer/watchers/exits.h"
#include "trainer/watchers/stack_capture.h"
#include "trainer/watchers/stacks.h"

namespace steptare::internal {
namespace {

// Later ones are logged with their place alone, but for every so many.
constexpr int kStallsWithStacks = 16;

}  // namespace

Watchdog::Watchdog(std::shared_ptr<Account> account, std::optional<Duration> stall_after,
                   std::optional<Duration> abort_after)
    : account_(std::move(account)),
      abort_after_(abort_after),
      learns_(!stall_after),
      rule_(stall_after, abort_after) {
  PrepareStacks();
}

ExporterOptions Watchdog::options() const {
  return {.name = "the watch for stalls",
          .interval = std::clamp<Duration>(
              rule_.Shortest() / 8, std::chrono::milliseconds(10),
              std::chrono::milliseconds(account_->options().clock != nullptr ? 20 : 1000)),
          .timeout = std::chrono::seconds(1)};
}

void Watchdog::Export(const Snapshot& snapshot, std::span<const TareEvent> events) {
  if (snapshot.finished) return;
  for (const TareEvent& event : events) {
    // A compile is judged by the time in which it does nothing.
    if (event.category)
      rule_.Learn("", std::string(Name(*event.category)),
                  event.category == Category::kCompile ? Duration{} : event.duration,
                  /*is_tare=*/true);
  }
  // From before the last look to after this one, so that a suspension cannot fall between.
  const auto last_look = std::exchange(last_look_, std::chrono::steady_clock::now());
  const auto [place, now] = account_->Where();
  const bool was_stalled = stalled_;
  const bool was_suspended =
      std::chrono::steady_clock::now() - last_look >
      2 * options().interval + std::min<Duration>(rule_.Shortest() / 4, std::chrono::seconds(2));
  const Duration wall = Duration(place.since) + now.waited;
  const Duration passed = std::min(wall - std::exchange(last_wall_, wall), now.waited);
  if (std::exchange(since_, place.since) != place.since || now.category != wait_.category ||
      process_is_idle) {
    EndWait();
    wait_ = now;
    wait_.waited = {};
  }
  const bool compiling = place.category == Category::kCompile;
  if (!was_suspended && !process_is_idle) wait_.waited += passed;
  if (now.waited > passed && IsAtWork(compiling, passed)) {
    if (stalled_) EndWait();
    wait_.waited = {};
  }
  const bool has_ranks = snapshot.identity.world_size > 1;
  const bool is_between = !place.in_phase && place.category == Category::kOther;
  if (has_ranks && is_between) FollowBetweenPhases(passed);
  // Where it waits may explain another rank's stall, and tells which limit holds.
  const Duration unseen = is_between && !stacks_ && !process_is_idle ? now.waited : wait_.waited;
  const bool looks = has_ranks && (!stacks_ || has_moved_) && unseen >= rule_.Shortest();
  if (looks) Look();
  const bool counts = !is_between || (wait_.in_collective && unchecked_ == Duration::zero());
  const PrefixTotals* prefix = snapshot.Find(now.prefix);
  const bool vague = place.undecided && now.part.empty();
  if (!stalled_ && counts &&
      wait_.waited >= rule_.Limit(wait_, prefix != nullptr ? prefix->steps : 0, vague))
    Declare();
  if (stacks_) Publish();
  if (stalled_ && counts && abort_after_ && wait_.waited >= *abort_after_)
    AbortProcess("abort_after ended it, " + PlaceText(wait_));
  // Stacks take time.
  if (looks || stalled_ != was_stalled) last_look_ = std::chrono::steady_clock::now();
}

void Watchdog::EndWait() {
  if (!stalled_ && wait_.waited > Duration::zero())
    rule_.Learn(wait_.prefix, wait_.category, wait_.waited, /*is_tare=*/false);
  if (std::exchange(stalled_, false)) {
    const std::string text =
        "the loop goes on, after a stall of " + reports::ShortTime(wait_.waited);
    SnapshotSource(account_).Announce({.kind = std::string(kStallEndEvent),
                                       .text = text,
                                       .figures = {{"seconds", Seconds(wait_.waited)}}});
    Log(LogLevel::kWarning, text);
  }
  written_.reset();
  if (!stacks_) return;
  stacks_.reset();
  Publish();
}

// A compile is, while the job computes. Under a learnt limit so is anything that writes much, such
// as a save that nobody marked.
bool Watchdog::IsAtWork(bool compiling, Duration passed) {
  const bool has_looked = written_.has_value();
  const double written = NumberAfter(TextOfFile("/proc/self/io"), "wchar:").value_or(0);
  const double more = written - std::exchange(written_, written).value_or(written);
  if (!compiling) return learns_ && more > 1e6 * std::max(Seconds(passed), 1.0);
  cpu_.Note(getpid(), Seconds(OwnCpuTime()));
  for (const pid_t worker : descendants_.Now())
    cpu_.Note(worker, Seconds(StateOf(worker).value_or(ProcessState()).cpu));
  const double before = std::exchange(cpu_seconds_, cpu_.Close());
  return has_looked && cpu_seconds_ - before > 0.15 * Seconds(passed);
}

// Whether the loop's thread has done anything since the last call. NCCL spins while it waits.
bool Watchdog::HasMoved() {
  const std::optional<Collective> before = std::exchange(collective_, LatestCollective());
  const Duration cpu = CpuTimeOf(account_->loop_thread());
  const bool ran = cpu - std::exchange(thread_cpu_, cpu) > std::chrono::microseconds(500);
  return collective_ != before || (ran && !(collective_ && collective_->open));
}

// There only the time in one collective is a wait, and not the work before or after it.
void Watchdog::FollowBetweenPhases(Duration passed) {
  unchecked_ += passed;
  if (unchecked_ < rule_.Shortest() / 4) return;
  unchecked_ = {};
  if (!HasMoved()) return;
  if (stalled_) EndWait();
  wait_ = {.prefix = wait_.prefix, .category = wait_.category};
  has_moved_ = true;
}

void Watchdog::Look() {
  const bool waits_for_data = wait_.category == Name(Category::kDataWait);
  stacks_ = Locate(wait_, account_->loop_thread(),
                   waits_for_data ? descendants_.Now() : std::vector<pid_t>());
  thread_cpu_ = CpuTimeOf(account_->loop_thread());
  has_moved_ = false;
}

void Watchdog::Declare() {
  stalled_ = true;
  ++stalls_;
  const bool in_full = stalls_ <= kStallsWithStacks || stalls_ % kStallsWithStacks == 0;
  if (!stacks_) Look();
  if (account_->finished()) return;
  const std::string place =
      PlaceText(wait_) +
      (wait_.in_collective && !wait_.call.empty() ? ", waiting in " + wait_.call : "");
  SnapshotSource(account_).Announce({.kind = std::string(kStallEvent),
                                     .text = place + "\n" + (in_full ? *stacks_ : ""),
                                     .figures = {{"seconds", Seconds(wait_.waited)}}});
  Publish();
  const Identity& identity = account_->options().identity;
  const std::string line =
      (identity.world_size > 1 ? "rank " + std::to_string(identity.rank) + " has " : "") +
      "stalled for " + reports::ShortTime(wait_.waited) + " " + place;
  // Of many ranks that only wait, the logs have the stacks.
  const bool shows_stacks = in_full && (!wait_.in_collective || identity.rank == 0);
  // Standard error may be what hangs.
  std::thread([line, stacks = shows_stacks ? *stacks_ : ""] {
    Log(LogLevel::kWarning, line);
    LogLines(LogLevel::kWarning, stacks);
  }).detach();
}

void Watchdog::Publish() {
  account_->Annotate([&](Snapshot& notes) {
    if (account_->finished() || notes.outcome != Outcome::kRunning) return true;
    notes.stalled = stalled_;
    notes.wait = stacks_ ? std::optional(wait_) : std::nullopt;
    return true;
  });
}

}  // namespace steptare::internal
