#include "account/reader.h"

#include <algorithm>
#include <stdexcept>
#include <thread>
#include <utility>

#include "account/account.h"
#include "account/snapshot/fields.h"
#include "account/snapshot/headline.h"

namespace steptare::internal {
namespace {

class Pieces final : public PieceSink {
 public:
  void Take(const Piece& piece) override { taken.push_back(piece); }
  std::vector<Piece> taken;
};

// Whether a reading that may be torn adds up, and can follow the one before.
bool Plausible(const Snapshot& reading, const Snapshot& before) try {
  Duration rest = reading.wall - reading.pending;
  for (const PrefixTotals& prefix : (reading - before).prefixes) {
    if (prefix.Nested() < Duration::zero() || prefix.gross > reading.wall) return false;
    for (const Duration time : reading.Find(prefix.name)->time) rest -= time;
  }
  return rest == Duration::zero();
} catch (const std::invalid_argument&) {
  return false;
}

}  // namespace

void AccountReader::Begin() {
  copy_.CopyFrom(account_.ledger_);
  latest_ = Describe();
}

// Fills copy_. False, and the copy may be torn, if the owner stands still in mid-change, as under a
// signal handler. Needs mutex_.
bool AccountReader::CopyLedger(PieceSink& sink) {
  const bool forked = account_.Forked();
  for (int tries = 0; tries < Account::kPatience; ++tries) {
    {
      const Account::Locked lock(account_, account_.span_mutex_);
      // The clock first: whatever the owner does after the check below happens later than this.
      const Time now = account_.ReadClock() - account_.start_;
      const std::uint64_t sequence = account_.sequence_.load(std::memory_order_acquire);
      copy_.CopyFrom(account_.ledger_);
      std::atomic_thread_fence(std::memory_order_seq_cst);
      const bool whole =
          sequence % 2 == 0 && account_.gate_ == nullptr && account_.sequence_ == sequence;
      if (whole || forked || tries + 1 == Account::kPatience) {
        account_.spans_.Replay(copy_, sink);
        place_ = copy_.Where();
        copy_.Advance(now);
        copy_.Expire();
        return whole;
      }
    }
    // Steps shorter than a copy would starve the reader, so it asks the owner for one.
    if (tries == 0) account_.attention_ |= Account::kCopyWanted;
    std::this_thread::sleep_for(Account::kPause);
    if ((account_.attention_ & Account::kCopyWanted) == 0) break;
  }
  copy_.CopyFrom(handed_over_);
  place_ = copy_.Where();
  copy_.Expire();
  return true;
}

// Needs mutex_.
Snapshot AccountReader::Describe() {
  const NameTables& names = account_.names_;
  Snapshot snapshot{.identity = account_.options_.identity,
                    .global_step_prefix = account_.options_.global_step_prefix,
                    .peak_flops_per_second = account_.options_.peak_flops_per_second,
                    .recompile_limit_reached = account_.recompile_limit_reached_};
  if (const std::int64_t total = account_.total_steps_; total > 0) snapshot.total_steps = total;
  if (const double peak = account_.found_peak_; peak > 0 && !snapshot.peak_flops_per_second)
    snapshot.peak_flops_per_second = peak;
  copy_.Fill(
      snapshot, [&](int part) -> auto& { return names.parts[part].name; },
      [&](int unit) -> auto& { return names.units[unit].name; });
  const int prefix_count = static_cast<int>(snapshot.prefixes.size());
  for (int i = 0; i < prefix_count; ++i) {
    PrefixTotals& prefix = snapshot.prefixes[i];
    prefix.name = names.prefixes[i].name;
    prefix.reductions = account_.reductions_[i];
    prefix.device_busy = Duration(account_.device_time_[i].busy);
    prefix.device_idle = Duration(account_.device_time_[i].idle);
    for (int part = 0; part < names.parts.size(); ++part) {
      if (const Duration time{account_.device_time_[i].parts[part]}; time > Duration::zero())
        prefix.device_parts[names.parts[part].name] += time;
    }
    for (int b = 0; b < account_.spans_.backends().size(); ++b)
      prefix.compiles[account_.spans_.backends()[b].name] = copy_.Compiles(i, b);
  }
  for (int i = 0; i < names.scalars.size(); ++i) {
    const auto& entry = names.scalars[i];
    if (entry.group < prefix_count)
      snapshot.prefixes[entry.group].scalars[entry.name] = names.scalar_values[i];
  }
  const Account::Locked lock(account_, account_.span_mutex_);
  account_.spans_.Describe(snapshot, account_.ReadClock() - account_.start_);
  return snapshot;
}

Snapshot AccountReader::Read() {
  const Account::Locked lock(account_, mutex_);
  if (Pieces ignored; !account_.finished() && (CopyLedger(ignored) || account_.Forked()))
    latest_ = Describe();
  Snapshot snapshot = latest_;
  account_.FillErrors(snapshot);
  for (std::size_t i = 0; i < std::min(snapshot.prefixes.size(), notes_.prefixes.size()); ++i) {
    CopyFields(notes_.prefixes[i], snapshot.prefixes[i], kNoted);
  }
  CopyFields(notes_, snapshot, kNoted);
  snapshot.world = notes_.world;
  if (!snapshot.finished) snapshot.outcome = Outcome::kRunning;
  if (snapshot.finished && snapshot.outcome == Outcome::kRunning)
    snapshot.outcome = Outcome::kFinished;
  DoubtRemainders(snapshot);
  for (PrefixTotals& prefix : snapshot.prefixes) {
    if (prefix.name == snapshot.global_step_prefix && prefix.steps > 0 &&
        snapshot.pending >= std::chrono::seconds(10) &&
        snapshot.pending > 10 * prefix.Net() / prefix.steps)
      prefix.overdue = snapshot.pending;
  }
  return snapshot;
}

Snapshot AccountReader::ReadAsEnded() {
  const Account::Locked lock(account_, mutex_);
  Pieces ignored;
  if (account_.finished() || !CopyLedger(ignored)) return latest_;
  copy_.CloseAll(ignored);
  return Describe();
}

std::pair<Place, Wait> AccountReader::Where() {
  const Account::Locked lock(account_, mutex_);
  if (Pieces ignored; !account_.finished()) CopyLedger(ignored);
  return {place_, account_.Named(place_)};
}

Account::Glimpse Account::Glance() const {
  const Place place = ledger_.Where();
  std::atomic_thread_fence(std::memory_order_acquire);  // Its names are there by now.
  return {place, ledger_.Steps(place.prefix), ledger_.FollowsForward()};
}

Wait Account::Named(const Place& place) const {
  const bool in_step = place.undecided || place.category == Category::kStep;
  const Category category = place.undecided && place.in_phase ? Category::kStep : place.category;
  return {
      .prefix = names_.prefixes[static_cast<int>(place.prefix)].name,
      .category = std::string(Name(category)),
      .part = in_step && place.part != kRest ? names_.parts[static_cast<int>(place.part)].name : "",
      .waited = Elapsed() - Duration(place.since)};
}

void AccountReader::Finish() {
  // A thread that cannot become the owner ends a copy, since the owner may still be running.
  const Account::Locked lock(account_, mutex_);
  if (account_.finished()) return;
  account_.attention_ |= Account::kFinished;
  Pieces pieces;
  const bool whole = CopyLedger(pieces);
  copy_.CloseAll(pieces);
  if (Snapshot end = Describe(); whole || Plausible(end, latest_)) {
    for (const Piece& piece : pieces.taken) final_events_.push_back(Describe(piece, nullptr));
    latest_ = std::move(end);
  }
  latest_.finished = true;
  if (!whole) account_.Count(ErrorKind::kScopeOrder);
}

void AccountReader::Annotate(const std::function<bool(Snapshot&)>& change) noexcept {
  try {
    if (const Account::Locked lock(account_, mutex_); account_.Forked() || change(notes_)) return;
  } catch (const std::bad_alloc&) {
    // Ignored: it is counted below.
  }
  account_.Fault(ErrorKind::kLimit,
                 "a gauge, an event or a description of the run was dropped, since there is no "
                 "room for more of them");
}

TareEvent AccountReader::Describe(const Piece& piece, CompileDetails* details) const {
  TareEvent event{.prefix = account_.names_.prefixes[static_cast<int>(piece.prefix)].name,
                  .step = piece.step,
                  .global_step = piece.global_step,
                  .start = Duration(piece.start),
                  .duration = Duration(piece.duration),
                  .continued = piece.continued};
  const int name = static_cast<int>(piece.name);
  if (piece.category == Piece::kNested) {
    event.nested_prefix = account_.names_.prefixes[name].name;
  } else {
    event.category = kCategories[piece.category];
    if (event.category == Category::kCompile) event.backend = account_.spans_.backends()[name].name;
  }
  if (details != nullptr) event.details = std::move(*details);
  return event;
}

std::vector<TareEvent> AccountReader::TakeEvents() {
  std::vector<TareEvent> last;
  {
    const Account::Locked lock(account_, mutex_);
    last.swap(final_events_);
  }
  std::vector<TareEvent> events;
  const std::int64_t end = account_.pieces_.end();
  for (std::int64_t position = account_.pieces_.begin(); position < end; ++position) {
    const Account::QueuedPiece queued = std::move(account_.pieces_[position]);
    events.push_back(Describe(queued.piece, queued.details.get()));
  }
  account_.pieces_.ReleaseBefore(end);
  events.insert(events.end(), last.begin(), last.end());
  return events;
}

}  // namespace steptare::internal
