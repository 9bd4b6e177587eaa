#include "trainer/stalls/watchdog.h"

#include <algorithm>

#include "base/text/format.h"
#include "base/text/wording.h"
#include "job/endings.h"
#include "steptare/logging.h"
#include "steptare/snapshot_source.h"
#include "trainer/endings/exits.h"
#include "trainer/stacks/locate.h"
#include "trainer/stacks/stack_reader.h"

namespace steptare::internal {
namespace {

// Later ones are logged with their place alone, but for every so many.
constexpr int kStallsWithStacks = 16;

std::int64_t AllSteps(const Snapshot& snapshot) {
  std::int64_t steps = 0;
  for (const PrefixTotals& prefix : snapshot.prefixes) steps += prefix.steps;
  return steps;
}

std::string EndText(const Wait& wait) {
  return "the stall has ended, after " + ShortTime(wait.waited);
}

}  // namespace

Watchdog::Watchdog(std::shared_ptr<Account> account, const StallRule& rule)
    : account_(std::move(account)), watch_(rule, account_->options().identity.world_size > 1) {
  StackReader::Prepare();
}

ExporterOptions Watchdog::options() const {
  return {.name = "the watch for stalls",
          .interval = std::clamp<Duration>(
              watch_.rule().Shortest() / 8, std::chrono::milliseconds(10),
              std::chrono::milliseconds(account_->options().clock != nullptr ? 20 : 1000)),
          .timeout = std::chrono::seconds(1)};
}

void Watchdog::Export(const Snapshot& snapshot, std::span<const TareEvent> events) {
  if (snapshot.finished || aborting_) return;
  for (const TareEvent& event : events) {
    if (event.category) watch_.SeeTare(*event.category, event.duration);
  }
  // From before the last look to after this one, so that a suspension cannot fall between.
  const auto last_look = std::exchange(last_look_, std::chrono::steady_clock::now());
  const auto [place, now] = account_->Where();
  const Duration longest_pause =
      2 * options().interval +
      std::min<Duration>(watch_.rule().Shortest() / 4, std::chrono::seconds(2));
  const PrefixTotals* prefix = snapshot.Find(now.prefix);
  const StallWatch::Verdict verdict =
      watch_.See({.place = place,
                  .wait = now,
                  .steps = prefix != nullptr ? prefix->steps : 0,
                  .idle = process_is_idle,
                  .suspended = std::chrono::steady_clock::now() - last_look > longest_pause},
                 *this);
  const std::optional<Wait> wait = watch_.located();
  bool is_running = false;
  account_->Annotate([&](Snapshot& notes) {
    is_running = !account_->finished() && notes.outcome == Outcome::kRunning;
    if (!is_running) return true;
    notes.stalled = watch_.stalled();
    notes.wait = wait;
    if (verdict.ended && last_stall_) last_stall_->ended_at = snapshot.wall;
    if (watch_.stalled()) last_stall_ = {*wait, AllSteps(snapshot)};
    return true;
  });
  if (is_running && verdict.ended) {
    Announce(kStallEndEvent, EndText(*verdict.ended), *verdict.ended);
    Say(EndText(*verdict.ended));
  }
  if (is_running && verdict.began) TellBeginning(*wait);
  aborting_ = verdict.abort;
  if (aborting_) AbortProcess("abort_after ended it, " + PlaceText(*wait));
}

std::optional<Wait> Watchdog::Conclude(Outcome outcome, const std::string& where) {
  std::optional<PastStall> stall;
  account_->Annotate([&](Snapshot& /*notes*/) { return stall.swap(last_stall_), true; });
  if (!stall) return std::nullopt;
  const Snapshot now = account_->Read();
  if (outcome != Outcome::kFinished && stall->WasFatal(AllSteps(now), now.wall, where)) {
    Announce(kStallFatalEvent, "the run ended in the stall", stall->wait);
    return stall->wait;
  }
  if (!stall->ended_at) Announce(kStallEndEvent, EndText(stall->wait), stall->wait);
  return std::nullopt;
}

Wait Watchdog::Whereabouts() const {
  Wait wait = account_->Where().second;
  LocateQuickly(wait, account_->loop_thread());
  return wait;
}

double Watchdog::BytesWritten() {
  return NumberAfter(TextOfFile("/proc/self/io"), "wchar:").value_or(0);
}

Duration Watchdog::CpuTimeOfJob() {
  job_cpu_.Note(getpid(), Seconds(OwnCpuTime()));
  for (const pid_t worker : descendants_.Now())
    job_cpu_.Note(worker, Seconds(StateOf(worker).value_or(ProcessState()).cpu));
  return std::chrono::round<Duration>(std::chrono::duration<double>(job_cpu_.Close()));
}

void Watchdog::Locate(Wait& wait) {
  const bool waits_for_data = wait.category == Name(Category::kDataWait);
  const bool has_ranks = account_->options().identity.world_size > 1;
  stacks_ = internal::Locate(wait, {getpid(), account_->loop_thread(),
                                    waits_for_data ? descendants_.Now() : std::vector<pid_t>(),
                                    has_ranks ? StoppedSiblings() : std::vector<pid_t>()});
  if (const std::optional<Collective> latest = recorder_.Latest()) {
    wait.collectives = latest->in_group;
    wait.group = ValidUtf8(latest->group, 100);
    wait.only_queued = latest->only_queued;
    // On an accelerator the thread waits for the device, in any call.
    wait.in_collective = wait.in_collective || (latest->open && !waits_for_data);
    if (latest->open && wait.in_collective) wait.call = ValidUtf8(latest->name, 100);
    stacks_.insert(0, Format("  collectives entered: {}{}{}\n", latest->number,
                             latest->open ? "; not ended: " : "; the last, which has ended: ",
                             ValidUtf8(latest->name, 100)));
  }
  last_look_ = std::chrono::steady_clock::now();  // The time that this took was no suspension.
}

void Watchdog::TellBeginning(const Wait& wait) {
  ++stalls_;
  const bool in_full = stalls_ <= kStallsWithStacks || stalls_ % kStallsWithStacks == 0;
  const std::string place =
      PlaceText(wait) +
      (wait.in_collective && !wait.call.empty() ? ", waiting in " + wait.call : "");
  Announce(kStallEvent, place + "\n" + (in_full ? stacks_ : ""), wait);
  const Identity& identity = account_->options().identity;
  // Of many ranks that only wait, the logs have the stacks.
  const bool shows_stacks = in_full && (!wait.in_collective || identity.rank == 0);
  Say(Format("{}stalled for {} {}",
             identity.world_size > 1 ? Format("rank {} has ", identity.rank) : "",
             ShortTime(wait.waited), place),
      shows_stacks ? stacks_ : "");
}

void Watchdog::Announce(std::string_view kind, const std::string& text, const Wait& wait) const {
  SnapshotSource(account_).Announce(
      {.kind = std::string(kind), .text = text, .figures = {{"seconds", Seconds(wait.waited)}}});
}

// Standard error may be what hangs.
void Watchdog::Say(std::string line, std::string stacks) {
  messages_.Run(options().interval, [line = std::move(line), stacks = std::move(stacks)] {
    Log(LogLevel::kWarning, line);
    LogLines(LogLevel::kWarning, stacks);
  });
}

}  // namespace steptare::internal
