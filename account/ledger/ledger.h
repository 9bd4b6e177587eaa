// The rules of the account, as a state machine with no clock, thread or name in it.
//
// The loop's thread owns one ledger. A reader copies it and runs the same rules on the copy up to
// the moment of reading, which is how an open compile or scope shows live. So it is made of cells
// alone: no pointer, no allocation. Times are nanoseconds since the start of the run.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "account/ledger/cell.h"
#include "account/ledger/limits.h"
#include "account/ledger/step_history.h"
#include "steptare/snapshot.h"

namespace steptare::internal {

using Time = std::int64_t;
using Amounts = std::array<double, kWorkKinds.size()>;

// Names an open scope; never reused. Zero is a scope that was refused.
using ScopeId = std::int64_t;

// A TareEvent with indices for names.
struct Piece {
  static constexpr std::int64_t kNested = -1;

  std::int64_t prefix = 0;
  std::int64_t step = 0;
  std::int64_t global_step = 0;
  std::int64_t category = 0;  // Or kNested.
  std::int64_t name = 0;      // The backend, or the nested prefix.
  Time start = 0;
  Time duration = 0;
  bool continued = false;
};

class PieceSink {
 public:
  virtual void Take(const Piece& piece) = 0;

 protected:
  ~PieceSink() = default;
};

// The step that some work belongs to, for work whose amount is known only later.
struct StepRef {
  std::int64_t prefix = 0;
  std::int64_t step = 0;
  bool inferred = false;  // It yields to what the program states.
};

// Where the loop is, and since when nothing has happened there.
struct Place {
  std::int64_t prefix = 0;
  Category category = Category::kOther;
  std::int64_t part = kRest;
  Time since = 0;
  bool in_phase = false;
  bool undecided = false;  // An inferred loop is in no fetch, and `category` says nothing.
};

class Ledger {
 public:
  // Makes this a copy of `other`, which may be torn if another thread is writing it.
  void CopyFrom(const Ledger& other);

  // Every change happens at the time given to the latest Advance.
  void Advance(Time now);
  Time now() const { return now_; }

  // Prefixes are numbered in order of first use; `none` is 0 and is added first.
  void AddPrefix(bool advances_global_step);
  void SetGlobalStep(std::int64_t step);
  std::int64_t GlobalStep() const;
  std::int64_t prefix() const { return prefix_; }

  // These return zero when scopes are nested too deeply.
  ScopeId OpenPhase(std::int64_t prefix, PieceSink& sink);
  ScopeId OpenLoop(std::int64_t prefix, std::int64_t batches_per_step, PieceSink& sink);
  ScopeId OpenStep(PieceSink& sink);
  ScopeId OpenCategory(Category category, PieceSink& sink);

  bool IsOpen(ScopeId id) const;
  // Zero if none is open.
  ScopeId Innermost() const;
  // Whether a loop or a step of any prefix is open.
  bool InLoopOrStep() const;
  // Ends `id`, which is not the innermost scope, as soon as those inside it have ended.
  void CloseLater(ScopeId id);
  // Closes the scopes inside `id`, which must be open, and tells whether there were any.
  bool CloseInside(ScopeId id, PieceSink& sink);
  void CloseInnermost(bool early, PieceSink& sink);
  // Ends the account: closes everything and books what is pending.
  void CloseAll(PieceSink& sink);

  // For the loop that is the innermost scope. Calls out of turn do nothing.
  void BeginFetching();
  void BeginBody(PieceSink& sink);
  void EndBody(PieceSink& sink);

  // The hot path. A streak is a run of steps of one iteration each, in one histogram bucket, with
  // nothing but work in between. It keeps a few sums, which the next Advance folds into the books.
  // These take the place of Advance and BeginBody or EndBody; the latter may decline.
  bool InStreak(ScopeId loop, Category category) const {
    return streak_.loop == loop && category_ == static_cast<std::int64_t>(category);
  }
  void BeginStreakBody(Time now);
  bool EndStreakBody(Time now);

  bool InStep() const { return prefixes_[prefix_].step_open != 0; }
  // Adds to the open step's pending work, which no reader shows.
  void AddInStep(WorkKind kind, double amount) {
    prefixes_[prefix_].pending_work[static_cast<std::size_t>(kind)] += amount;
  }
  // The step that work reported now belongs to. It counts as having work from here on.
  StepRef ClaimStep();
  void AddTo(StepRef step, const Amounts& work);

  // As ClaimStep and AddTo, in one of the program's own units.
  void AddUnits(int unit, double amount);

  // Parts (ledger_parts.cc) have a stack of their own, and their edges need no Advance. A part that
  // is `found` yields to a stated one around it. OpenPart gives zero if they are nested too deeply.
  ScopeId OpenPart(Time now, std::int64_t part, bool found);
  void ClosePart(Time now, ScopeId id);
  void ClosePartLater(ScopeId id);
  std::int64_t part() const { return part_; }
  // An inferred loop is in a fetch, which no part is of.
  void SetFetching(bool fetching) { fetching_ = static_cast<std::int64_t>(fetching); }
  Place Where() const;
  // Whether the latest of the model's parts was a forward, so that the loss may be under way.
  bool FollowsForward() const;

  // The loop has just waited for the device, at a point that will be in no steady step. It was
  // waiting for the steps before, so the time is steady if the latest of those was.
  void NoteDrain(Time wait) { prefixes_[prefix_].drained += wait; }

  // Books what is pending outside a step: all of it, or what is older than kMaxPending.
  void Settle();
  void Expire();

  // The edges of the union of the blocking spans, and one span reported after the fact.
  void BeginCompile(std::int64_t backend, PieceSink& sink);
  void EndCompile(PieceSink& sink, bool has_reason = false);
  void MoveToCompile(Time start, Time end, std::int64_t backend, PieceSink& sink,
                     bool counted = false);

  // Calls of compiled code that found none to fit. One that is then compiled is taken back with -1.
  void CountEagerCalls(std::int64_t calls) { prefixes_[prefix_].eager_calls += calls; }

  // For a loop that states no steps (ledger_inferred.cc). Net time in no step or category is then
  // undecided, and stays pending until it is given to a prefix.
  void Infer(bool on, PieceSink& sink);
  bool inferring() const { return inferring_ != 0; }
  // Inside a phase, only time from the first such reading on is undecided.
  Time ReadUndecided();
  // The prefix of the innermost phase or loop, or zero.
  std::int64_t StatedPrefix() const { return open_phases_ > 0 ? +prefix_ : 0; }
  // Where tare, work and scalars go while no scope is open.
  void Suppose(std::int64_t prefix, PieceSink& sink);
  void Decide(std::int64_t prefix, Category category, Time time, bool in_next_step);
  void DecideTare(std::int64_t prefix, Category category, Time time, PieceSink& sink);
  // What has been decided for it since its last step.
  StepRef CountStep(std::int64_t prefix);
  // What other prefixes were given since the last call for this one was nested in it, or not.
  void Resume(std::int64_t prefix, std::int64_t from, bool nested, PieceSink& sink);
  bool AdvancesGlobalStep(std::int64_t prefix) const { return prefix + 1 == global_prefix_; }
  std::int64_t Steps(std::int64_t prefix) const { return prefixes_[prefix].steps; }
  double WorkOf(std::int64_t prefix, WorkKind kind, bool inferred) const;

  // Fills in everything but the prefixes' names and their compiles by backend.
  void Fill(Snapshot& snapshot, const PartName& part_name, const PartName& unit_name) const;
  std::int64_t Compiles(int prefix, int backend) const {
    return prefixes_[prefix].compiles[backend];
  }

  // How many messages of the span queue this ledger has applied.
  Int spans_applied;

 private:
  static constexpr std::int64_t kStep = static_cast<int>(Category::kStep);
  static constexpr std::int64_t kDataWait = static_cast<int>(Category::kDataWait);
  static constexpr std::int64_t kCompile = static_cast<int>(Category::kCompile);
  static constexpr std::int64_t kOther = static_cast<int>(Category::kOther);
  static constexpr std::int64_t kUndecided = 7;  // In a mark, in place of a category.
  static constexpr std::int64_t kTagsPerPrefix = 8;
  static constexpr int kFirstUnitBit = 64 - kMaxUnits;
  static_assert(kMaxParts <= kFirstUnitBit);
  static constexpr std::uint64_t kPartBits = (std::uint64_t{1} << kFirstUnitBit) - 1;
  using Units = std::array<Cell<double>, kMaxUnits>;
  using Sums = std::array<Cell<double>, kWorkKinds.size()>;

  struct Prefix {
    std::array<Int, kCategories.size()> time;
    // All net time of this prefix after `pending_since` is pending.
    std::array<Int, kCategories.size()> pending;
    Int pending_since;
    Sums pending_work;
    Cell<std::uint64_t> touched;  // A bit for each part and unit that has anything pending.

    // The open step or, between steps made by hand, the next one.
    Int step_open;
    Int compiled;
    Int claimed;  // It has work whose amount is not known yet.
    Int in_gap;   // It started at `gap_start`, before its scope.
    Int gap_start;
    Int gap_time;  // The part of its net time that is booked already.
    // A loop's step so far, in case the fetch under way turns out to end the loop.
    Int batches;
    Int batches_end;
    Int batches_time;
    Int batches_compiled;
    Int drained;  // See NoteDrain.

    Int steps;
    Int step_sum;
    Int last_bucket;
    // Bit n: the step n before the latest was steady. Cleared when the phase opens anew.
    Cell<std::uint64_t> steady_history;
    Int unsteady_steps;
    Int unsteady_time;
    Sums steady_work;
    Sums unsteady_work;
    std::array<Int, kStepBounds.size() + 1> buckets;
    std::array<Int, kMaxBackends> compiles;

    // While the prefix is open, `gross` lacks the present time.
    Int open_phases;
    Int opened_at_depth;
    Int gross;
    Int away_since;
    Int away_in;

    // A kind is inferred until it is first stated, and a reading has the larger of the two sums.
    Sums pending_inferred;
    Sums steady_inferred;
    Sums unsteady_inferred;
    Int elsewhere;  // See Resume.

    Int recompiles;
    Int recompile_time;
    // A compile that no step follows, as after the loop, is no recompile.
    Int pending_recompiles;
    Int pending_recompile_time;
    Int early_recompile_time;
    Int pending_early_time;
    Int eager_calls;  // In the open step.
    Int eager_steps;
    Int eager_time;
    Int compiled_first_step;  // Its net time, unless it was eager.
    Int trains;
    PartTimes pending_parts;
    Cell<std::uint64_t> undecided_bits;  // One for each of these that may have any time.
    PartTimes undecided_parts;
    PartTimes parts;
    Units pending_units;
    Units units;
    Units steady_units;
    StepHistory::Step next;  // What has been booked of the next step.
    StepHistory history;

    void Book(std::int64_t category, Time amount) {
      time[category] += amount;
      if (category == kCompile && steps >= kStepsToCompile) pending_recompile_time += amount;
      if (open_phases == 0) gross += amount;
    }
    void CountCompile(std::int64_t backend) {
      compiles[backend] += 1;
      if (steps >= kStepsToCompile) pending_recompiles += 1;
    }
    void BookPart(int part, Time amount, bool in_next_step) {
      if (part == kBackward) trains = 1;
      if (part == kNoGradients) part = trains != 0 ? kInference : kForward;
      parts[part] += amount;
      if (in_next_step) next.parts[part] += amount;
    }
    void BookParts(Time at_most, bool in_next_step);
    void BookUnits(bool steady);
    void ForgetNext();
    Time Pending() const { return pending[kStep] + pending[kDataWait] + pending[kOther]; }
  };

  enum Kind : std::int64_t { kPlainScope, kPhaseScope, kLoopScope, kStepScope };
  struct Frame {
    Int id;
    Int kind;
    Int outer_prefix;
    Int outer_category;
    Int batches_per_step;
    Int counts_steps;  // Not inside an open step of its prefix.
    Int times_prefix;  // A step of a supposed prefix, which has no phase to do that.
    Int ended;         // See CloseLater.
  };

  // From `start` on, time went to the prefix and category in `tag`.
  struct Mark {
    Int start;
    Int tag;
  };
  struct Streak {
    Int loop;  // Zero when there is none.
    Int above;
    Int at_most;
    Int start;
    Int end;  // Of its latest step.
    Int steps;
    Int most_steps;
    Int uncounted;  // The time of its latest step, which the history lacks.
    Int body_time;
  };
  struct PartFrame {
    Int id;     // Zero once it has ended, out of turn.
    Int owner;  // The part that has the time.
    Int stated;
  };
  struct Stretch {
    Int start;
    Int end;
  };

  ScopeId Push(Kind kind, std::int64_t prefix, std::int64_t category, PieceSink& sink);
  void Switch(std::int64_t prefix, std::int64_t category, PieceSink& sink);
  void AddMark(Time start, std::int64_t category);
  void BeginStreak(ScopeId loop, std::int64_t bucket);
  void FoldStreak();
  void EmitPiece(PieceSink& sink);
  Piece PieceOf(std::int64_t prefix, std::int64_t category, Time start, Time duration) const;
  Time Gross(const Prefix& prefix) const;

  bool Undecided() const;
  void AbandonUndecided();
  Time TakeElsewhere(std::int64_t prefix);
  void BookPending(Prefix& prefix);
  void BookStep(Prefix& prefix, Time net, bool steady);
  static void BookCompiling(Prefix& prefix, Time net);
  void Remember(Prefix& prefix, Time net);
  static void BookDrain(Prefix& prefix);
  static void BookWork(Prefix& prefix, bool steady);
  void EndBatch(const Frame& loop, Prefix& prefix);
  void EndStep(Prefix& prefix, bool early);
  void EndLoop(Prefix& prefix);

  void AccruePart(Time until);
  void SwitchPart(Time now, std::int64_t part, bool is_progress);
  void TakeFromParts(PartTimes& parts, Time start, Time end);
  void ExpireParts(Prefix& prefix, Time keep_from, Time expired);
  void DecideParts(Prefix& prefix, Time room, bool in_next_step);

  void Remember(Time start, Time end);
  Time MovePiece(Time start, Time end, std::int64_t backend, bool& counted, PieceSink& sink);

  Int now_;
  Int prefix_;
  // Zero is `step`, so AddPrefix sets it for `none`.
  Int category_;
  Streak streak_;
  Int part_;
  Int part_since_;
  Int part_depth_;
  Int part_mark_count_;
  Int part_moved_;  // The latest edge of any part but gc.
  Int mark_count_;
  Int last_step_end_;
  Int depth_;
  Int last_id_;
  Int prefix_count_;
  Int global_prefix_;  // Plus one.
  Int first_step_;
  Int piece_start_;

  Int open_phases_;
  Int inferring_;
  Int inferring_in_phase_;
  Int undecided_;
  Int undecided_read_at_;
  Int fetching_;

  Int compiling_;
  Int compile_start_;
  Int compile_backend_;
  Int compile_continued_;
  Int late_;
  // Recent compiles, sorted and disjoint. Nothing is known of those before `horizon_`.
  Int stretch_count_;
  Int horizon_;

  std::array<Frame, kMaxDepth> frames_;
  std::array<Mark, kMaxMarks> marks_;
  std::array<PartFrame, kMaxPartDepth + 1> part_frames_;  // The first stands for no part.
  std::array<Mark, kMaxMarks> part_marks_;                // The tag is the part.
  std::array<Stretch, kMaxStretches> stretches_;
  std::array<Prefix, kMaxPrefixes> prefixes_;  // Last, so that a copy can leave out the unused.
};

[[gnu::always_inline]] inline void Ledger::BookWork(Prefix& prefix, bool steady) {
  auto& totals = steady ? prefix.steady_work : prefix.unsteady_work;
#pragma GCC unroll 5
  for (std::size_t kind = 0; kind < totals.size(); ++kind) {
    if (const double amount = prefix.pending_work[kind]; std::bit_cast<std::uint64_t>(amount)) {
      totals[kind] += amount;
      prefix.pending_work[kind] = 0;
    }
  }
}

[[gnu::always_inline]] inline void Ledger::AccruePart(Time until) {
  const std::int64_t part = part_;
  if (part == kRest || compiling_ != 0) return;
  const Time elapsed = until - std::max<Time>(part_since_, now_);
  if (elapsed <= 0) return;
  Prefix& prefix = prefixes_[prefix_];
  if (category_ == kStep) [[likely]] {
    prefix.pending_parts[part] += elapsed;
    prefix.touched = prefix.touched | std::uint64_t{1} << part;
  } else if (fetching_ == 0 && Undecided()) {
    prefix.undecided_parts[part] += elapsed;
    prefix.undecided_bits = prefix.undecided_bits | std::uint64_t{1} << part;
  }
}

[[gnu::always_inline]] inline void Ledger::SwitchPart(Time now, std::int64_t part,
                                                      bool is_progress) {
  AccruePart(now);
  part_ = part;
  part_since_ = now;
  if (is_progress) part_moved_ = now;
  const std::uint64_t count = part_mark_count_;
  part_marks_[count % kMaxMarks].start = now;
  part_marks_[count % kMaxMarks].tag = part;
  part_mark_count_ += 1;
}

[[gnu::always_inline]] inline ScopeId Ledger::OpenPart(Time now, std::int64_t part, bool found) {
  const std::int64_t depth = part_depth_;
  if (depth == kMaxPartDepth) [[unlikely]]
    return 0;
  const bool is_progress = !found || part != kGc;
  const bool in_stated = part_frames_[depth].stated != 0;
  if (found && in_stated && part != kGc && part != kCommunication) part = part_;
  SwitchPart(now, part, is_progress);
  const ScopeId id = part_mark_count_;
  PartFrame& frame = part_frames_[depth + 1];
  frame.id = id;
  frame.owner = part;
  frame.stated = static_cast<std::int64_t>(!found || in_stated);
  part_depth_ = depth + 1;
  return id;
}

[[gnu::always_inline]] inline void Ledger::ClosePart(Time now, ScopeId id) {
  std::int64_t depth = part_depth_;
  for (std::int64_t i = depth; i > 0; --i) {
    if (part_frames_[i].id != id) continue;
    part_frames_[i].id = 0;
    break;
  }
  while (depth > 0 && part_frames_[depth].id == 0) --depth;
  part_depth_ = depth;
  SwitchPart(now, part_frames_[depth].owner, /*is_progress=*/part_ != kGc);
}

[[gnu::always_inline]] inline void Ledger::Prefix::BookParts(Time at_most, bool in_next_step) {
  for (std::uint64_t bits = touched & kPartBits; bits != 0; bits &= bits - 1) {
    const int part = std::countr_zero(bits);
    const Time amount = std::min<Time>(pending_parts[part], at_most);
    BookPart(part, amount, in_next_step);
    pending_parts[part] = 0;
    at_most -= amount;
  }
  touched = touched & ~kPartBits;
}

inline void Ledger::BeginStreakBody(Time now) {
  now_ = now;
  category_ = kStep;
}

[[gnu::always_inline]] inline bool Ledger::EndStreakBody(Time now) {
  const Time net = now - streak_.end;
  if (net <= streak_.above || net > streak_.at_most || streak_.steps == streak_.most_steps)
      [[unlikely]]
    return false;
  Prefix& prefix = prefixes_[prefix_];
  if ((prefix.touched | part_) != 0) {
    if (part_ != kRest) return false;
    prefix.BookParts(now - now_, /*in_next_step=*/false);
    if (prefix.touched != 0) prefix.BookUnits(/*steady=*/true);
  }
  // One step late, the processor can do this while it still works out `now`.
  if (streak_.steps > 0) prefix.history.Count(streak_.uncounted);
  streak_.uncounted = net;
  streak_.body_time += now - now_;
  streak_.steps += 1;
  streak_.end = now;
  now_ = now;
  category_ = kDataWait;
  BookWork(prefix, /*steady=*/true);
  return true;
}

}  // namespace steptare::internal
