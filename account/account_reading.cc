// Reading: a consistent copy of the ledger, carried forward to the present and given its names.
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

// Fills copy_. False, and the copy may be torn, if the owner stands still in mid-change, as under a
// signal handler. Needs reader_mutex_.
bool Account::CopyLedger(PieceSink& sink) {
  const bool forked = Forked();
  for (int tries = 0; tries < kPatience; ++tries) {
    {
      const Locked lock(*this, span_mutex_);
      // The clock first: whatever the owner does after the check below happens later than this.
      const Time now = ReadClock() - start_;
      const std::uint64_t sequence = sequence_.load(std::memory_order_acquire);
      copy_.CopyFrom(ledger_);
      std::atomic_thread_fence(std::memory_order_seq_cst);
      const bool whole = sequence % 2 == 0 && gate_ == nullptr && sequence_ == sequence;
      if (whole || forked || tries + 1 == kPatience) {
        while (copy_.spans_applied < spans_.end()) Apply(spans_[copy_.spans_applied], copy_, sink);
        place_ = copy_.Where();
        copy_.Advance(now);
        copy_.Expire();
        return whole;
      }
    }
    // Steps shorter than a copy would starve the reader, so it asks the owner for one.
    if (tries == 0) attention_ |= kCopyWanted;
    std::this_thread::sleep_for(kPause);
    if ((attention_ & kCopyWanted) == 0) break;
  }
  copy_.CopyFrom(handed_over_);
  place_ = copy_.Where();
  copy_.Expire();
  return true;
}

// Needs reader_mutex_.
Snapshot Account::Describe() {
  Snapshot snapshot{.identity = options_.identity,
                    .global_step_prefix = options_.global_step_prefix,
                    .peak_flops_per_second = options_.peak_flops_per_second,
                    .recompile_limit_reached = recompile_limit_reached_};
  if (const std::int64_t total = total_steps_; total > 0) snapshot.total_steps = total;
  if (const double peak = found_peak_; peak > 0 && !snapshot.peak_flops_per_second)
    snapshot.peak_flops_per_second = peak;
  Ledger::CompileCounts compiles;
  copy_.Fill(
      snapshot, compiles, [&](int part) -> auto& { return part_names_[part].name; },
      [&](int unit) -> auto& { return unit_names_[unit].name; });
  const int prefix_count = static_cast<int>(snapshot.prefixes.size());
  for (int i = 0; i < prefix_count; ++i) {
    PrefixTotals& prefix = snapshot.prefixes[i];
    prefix.name = prefixes_[i].name;
    prefix.device_busy = Duration(device_time_[i].busy);
    prefix.device_idle = Duration(device_time_[i].idle);
    for (int part = 0; part < part_names_.size(); ++part) {
      if (const Duration time{device_time_[i].parts[part]}; time > Duration::zero())
        prefix.device_parts[part_names_[part].name] += time;
    }
    for (int b = 0; b < backends_.size(); ++b) prefix.compiles[backends_[b].name] = compiles[i][b];
  }
  for (int i = 0; i < scalar_names_.size(); ++i) {
    const auto& entry = scalar_names_[i];
    if (entry.group < prefix_count)
      snapshot.prefixes[entry.group].scalars[entry.name] = scalars_[i];
  }
  const Locked lock(*this, span_mutex_);
  snapshot.recompile_reason = recompile_reason_;
  const Quality best = std::ranges::max(unwatched_) ? Quality::kPartial : Quality::kExact;
  for (int b = 0; b < backends_.size(); ++b) {
    if (!qualities_[b]) continue;
    const Duration last_step_end = snapshot.wall - snapshot.last_step_age;
    const bool missed_a_step = watch_ends_[b] && last_step_end.count() > *watch_ends_[b];
    snapshot.detectors[backends_[b].name] =
        missed_a_step ? Quality::kOff : std::max(best, *qualities_[b]);
  }
  snapshot.background_compile =
      Duration(background_ + (background_spans_ > 0 ? ReadClock() - background_since_ : 0));
  return snapshot;
}

Snapshot Account::Read() {
  // The owner is not compiling while it reads, so outside a step nothing need stay pending.
  if (IsOwner()) TryChange([&] { ledger_.Settle(); });
  const Locked lock(*this, reader_mutex_);
  if (Pieces ignored; !finished() && (CopyLedger(ignored) || Forked())) latest_ = Describe();
  Snapshot snapshot = latest_;
  for (std::size_t i = 0; i < errors_.size(); ++i) snapshot.errors.at(i) = errors_[i];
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

std::pair<Place, Wait> Account::Where() {
  const Locked lock(*this, reader_mutex_);
  if (Pieces ignored; !finished()) CopyLedger(ignored);
  const bool in_step = place_.undecided || place_.category == Category::kStep;
  const Category category = place_.undecided && place_.in_phase ? Category::kStep : place_.category;
  return {place_,
          {.prefix = prefixes_[static_cast<int>(place_.prefix)].name,
           .category = std::string(Name(category)),
           .part = in_step && place_.part != kRest ? part_names_[static_cast<int>(place_.part)].name
                                                   : "",
           .waited = Elapsed() - Duration(place_.since)}};
}

void Account::Finish(bool in_passing) {
  if (!in_passing) TryChange([&] { ledger_.CloseAll(*this); });
  // A thread that cannot become the owner ends a copy, since the owner may still be running.
  const Locked lock(*this, reader_mutex_);
  if (finished()) return;
  attention_ |= kFinished;
  Pieces pieces;
  const bool whole = CopyLedger(pieces);
  copy_.CloseAll(pieces);
  if (Snapshot end = Describe(); whole || Plausible(end, latest_)) {
    for (const Piece& piece : pieces.taken) final_events_.push_back(Describe(piece, nullptr));
    latest_ = std::move(end);
  }
  latest_.finished = true;
  if (!whole) Count(ErrorKind::kScopeOrder);
}

void Account::Annotate(const std::function<bool(Snapshot&)>& change) noexcept {
  try {
    if (const Locked lock(*this, reader_mutex_); Forked() || change(notes_)) return;
  } catch (const std::bad_alloc&) {
    // Ignored: it is counted below.
  }
  Fault(ErrorKind::kLimit, [] { return "a gauge or an event was dropped, being over a limit"; });
}

TareEvent Account::Describe(const Piece& piece, CompileDetails* details) const {
  TareEvent event{.prefix = prefixes_[static_cast<int>(piece.prefix)].name,
                  .step = piece.step,
                  .global_step = piece.global_step,
                  .start = Duration(piece.start),
                  .duration = Duration(piece.duration),
                  .continued = piece.continued};
  const int name = static_cast<int>(piece.name);
  if (piece.category == Piece::kNested) {
    event.nested_prefix = prefixes_[name].name;
  } else {
    event.category = kCategories[piece.category];
    if (event.category == Category::kCompile) event.backend = backends_[name].name;
  }
  if (details != nullptr) event.details = std::move(*details);
  return event;
}

std::vector<TareEvent> Account::TakeEvents() {
  std::vector<TareEvent> last;
  {
    const Locked lock(*this, reader_mutex_);
    last.swap(final_events_);
  }
  std::vector<TareEvent> events;
  const std::int64_t end = pieces_.end();
  for (std::int64_t position = pieces_.begin(); position < end; ++position) {
    const QueuedPiece queued = std::move(pieces_[position]);
    events.push_back(Describe(queued.piece, queued.details.get()));
  }
  pieces_.ReleaseBefore(end);
  events.insert(events.end(), last.begin(), last.end());
  return events;
}

}  // namespace steptare::internal
