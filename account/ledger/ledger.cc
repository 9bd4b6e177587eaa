// Scopes, steps and work. Compiles are in ledger_compiles.cc.
#include "account/ledger/ledger.h"

#include <algorithm>
#include <cstddef>

namespace steptare::internal {

void Ledger::CopyFrom(const Ledger& other) {
  CopyCells(&other, this, sizeof(Ledger) - sizeof(prefixes_));
  CopyCells(other.prefixes_.data(), prefixes_.data(), prefix_count_ * sizeof(Prefix));
}

void Ledger::Advance(Time now) {
  if (streak_.loop != 0) FoldStreak();
  const Time elapsed = now - now_;
  if (elapsed <= 0) return;
  AccruePart(now);
  now_ = now;
  Prefix& prefix = prefixes_[prefix_];
  if (compiling_ != 0) {
    prefix.Book(kCompile, elapsed);
    prefix.compiled = 1;
  } else if (IsTare(kCategories[category_])) {
    prefix.Book(category_, elapsed);
  } else if (Undecided()) {
    undecided_ += elapsed;
  } else {
    prefix.pending[category_] += elapsed;
  }
}

void Ledger::AddPrefix(bool advances_global_step) {
  if (prefix_count_ == 0) {
    category_ = kOther;
    AddMark(now_, kOther);
  }
  prefixes_[prefix_count_].trains = static_cast<std::int64_t>(advances_global_step);
  prefix_count_ += 1;
  if (advances_global_step) global_prefix_ = prefix_count_;
}

std::int64_t Ledger::GlobalStep() const {
  return global_prefix_ == 0 ? +first_step_ : first_step_ + prefixes_[global_prefix_ - 1].steps;
}

void Ledger::SetGlobalStep(std::int64_t step) { first_step_ += step - GlobalStep(); }

// A stopwatch around the phase, less what is still pending inside it.
Time Ledger::Gross(const Prefix& prefix) const {
  if (prefix.open_phases == 0) return prefix.gross;
  Time gross = prefix.gross + now_ - undecided_;
  for (std::int64_t i = 0; i < prefix_count_; ++i) {
    const Prefix& other = prefixes_[i];
    const bool inside = other.open_phases > 0 && other.opened_at_depth >= prefix.opened_at_depth;
    if (inside) gross -= other.Pending();
  }
  return gross;
}

Piece Ledger::PieceOf(std::int64_t prefix, std::int64_t category, Time start, Time duration) const {
  return {.prefix = prefix,
          .step = prefixes_[prefix].steps + 1,
          .global_step = GlobalStep(),
          .category = category,
          .start = start,
          .duration = duration};
}

// Ends the piece of tare under way, if any. Called before whatever would describe it wrongly.
void Ledger::EmitPiece(PieceSink& sink) {
  Piece piece = PieceOf(prefix_, category_, piece_start_, now_ - piece_start_);
  piece_start_ = now_;
  if (compiling_ != 0) {
    piece.category = kCompile;
    piece.name = compile_backend_;
    piece.continued = compile_continued_ != 0;
    compile_continued_ = 1;
    if (piece.duration > 0 || !piece.continued) sink.Take(piece);
  } else if (IsTare(kCategories[category_]) && piece.duration > 0) {
    sink.Take(piece);
  }
}

void Ledger::Switch(std::int64_t prefix, std::int64_t category, PieceSink& sink) {
  if (prefix != prefix_ || (compiling_ == 0 && category != category_)) EmitPiece(sink);
  if (prefix != prefix_) {
    Prefix& from = prefixes_[prefix_];
    from.away_since = now_;
    from.away_in = prefix;
    Prefix& to = prefixes_[prefix];
    if (to.step_open == 0) to.pending_since = now_;
    if (prefix != 0 && to.open_phases > 0 && now_ > to.away_since) {
      Piece piece = PieceOf(prefix, Piece::kNested, to.away_since, now_ - to.away_since);
      piece.name = to.away_in;
      sink.Take(piece);
    }
    prefix_ = prefix;
  }
  category_ = category;
  AddMark(now_, category);
}

void Ledger::AddMark(Time start, std::int64_t category) {
  Mark& mark = marks_[mark_count_ % kMaxMarks];
  mark.start = start;
  mark.tag = prefix_ * kTagsPerPrefix + (category == kOther && Undecided() ? kUndecided : category);
  mark_count_ += 1;
}

ScopeId Ledger::Push(Kind kind, std::int64_t prefix, std::int64_t category, PieceSink& sink) {
  if (depth_ == kMaxDepth) return 0;
  Settle();
  if (kind == kPhaseScope || kind == kLoopScope) {
    AbandonUndecided();
    open_phases_ += 1;
  }
  Frame& frame = frames_[depth_];
  last_id_ += 1;
  frame.id = last_id_;
  frame.kind = kind;
  frame.outer_prefix = prefix_;
  frame.outer_category = category_;
  frame.counts_steps = 0;
  frame.times_prefix = 0;
  frame.ended = 0;
  depth_ += 1;
  Switch(prefix, category, sink);
  if (kind == kPhaseScope || kind == kLoopScope) {
    Prefix& opened = prefixes_[prefix];
    if (opened.open_phases == 0) {
      opened.gross -= now_;
      opened.opened_at_depth = depth_;
      opened.in_gap = 0;
      opened.steady_history = opened.steady_history & ~std::uint64_t{1};
    }
    opened.open_phases += 1;
  }
  return frame.id;
}

ScopeId Ledger::OpenPhase(std::int64_t prefix, PieceSink& sink) {
  return Push(kPhaseScope, prefix, prefix == prefix_ ? +category_ : kOther, sink);
}

ScopeId Ledger::OpenLoop(std::int64_t prefix, std::int64_t batches_per_step, PieceSink& sink) {
  const ScopeId id = Push(kLoopScope, prefix, kDataWait, sink);
  if (id != 0) frames_[depth_ - 1].batches_per_step = batches_per_step;
  return id;
}

ScopeId Ledger::OpenCategory(Category category, PieceSink& sink) {
  return Push(kPlainScope, prefix_, static_cast<std::int64_t>(category), sink);
}

ScopeId Ledger::OpenStep(PieceSink& sink) {
  if (InStep()) return OpenCategory(Category::kStep, sink);
  const ScopeId id = Push(kStepScope, prefix_, kStep, sink);
  if (id == 0) return 0;
  Prefix& prefix = prefixes_[prefix_];
  if (prefix_ != 0 && prefix.open_phases == 0) {
    AbandonUndecided();
    frames_[depth_ - 1].times_prefix = 1;
    prefix.open_phases = 1;
    prefix.opened_at_depth = depth_;
    prefix.gross -= now_;
  }
  if (prefix.in_gap == 0) {
    prefix.ForgetNext();
    prefix.gap_time = 0;
    prefix.compiled = 0;
    prefix.drained = 0;
  }
  prefix.step_open = 1;
  return id;
}

void Ledger::BeginFetching() {
  if (InStep()) return;
  Settle();
  Prefix& prefix = prefixes_[prefix_];
  prefix.step_open = 1;
  prefix.in_gap = 0;
  prefix.gap_time = 0;
  prefix.compiled = 0;
  prefix.drained = 0;
  prefix.batches = 0;
  prefix.ForgetNext();
  frames_[depth_ - 1].counts_steps = 1;
}

void Ledger::BeginBody(PieceSink& sink) { Switch(prefix_, kStep, sink); }

void Ledger::EndBody(PieceSink& sink) {
  if (category_ != kStep) return;
  if (const Frame& loop = frames_[depth_ - 1]; loop.counts_steps != 0) {
    EmitPiece(sink);
    Prefix& prefix = prefixes_[prefix_];
    EndBatch(loop, prefix);
    if (loop.batches_per_step == 1 && compiling_ == 0) BeginStreak(loop.id, prefix.last_bucket);
  }
  Switch(prefix_, kDataWait, sink);
}

void Ledger::BeginStreak(ScopeId loop, std::int64_t bucket) {
  const Prefix& prefix = prefixes_[prefix_];
  streak_.loop = loop;
  streak_.above = bucket > 0 ? kStepBounds[bucket - 1].count() : -1;
  const Duration bound = bucket < std::ssize(kStepBounds) ? kStepBounds[bucket] : Duration::max();
  streak_.at_most = std::min(bound.count(), prefix.history.Unremarkable());
  streak_.most_steps = prefix.history.StepsToSkip(prefix.steps);
  streak_.start = now_;
  streak_.end = now_;
  streak_.steps = 0;
  streak_.body_time = 0;
}

void Ledger::FoldStreak() {
  streak_.loop = 0;
  Prefix& prefix = prefixes_[prefix_];
  if (const std::int64_t steps = streak_.steps; steps > 0) {
    const Time net = streak_.end - streak_.start;
    prefix.time[kStep] += streak_.body_time;
    prefix.time[kDataWait] += net - streak_.body_time;
    prefix.step_sum += net;
    prefix.steps += steps;
    prefix.history.Count(streak_.uncounted);
    prefix.buckets[prefix.last_bucket] += steps;
    prefix.steady_history = steps < 64 ? ~(~prefix.steady_history << steps) : ~std::uint64_t{0};
    prefix.pending_since = streak_.end;
    last_step_end_ = streak_.end;
    AddMark(streak_.end, kDataWait);
  }
  if (category_ == kStep) {
    prefix.pending[kDataWait] = now_ - streak_.end;
    AddMark(now_, kStep);
  }
}

void Ledger::BookPending(Prefix& prefix) {
  prefix.BookParts(prefix.pending[kStep], /*in_next_step=*/true);
  prefix.next.wait += prefix.pending[kDataWait];
  for (const std::int64_t category : {kStep, kDataWait, kOther}) {
    prefix.Book(category, prefix.pending[category]);
    prefix.pending[category] = 0;
  }
  prefix.pending_since = now_;
}

void Ledger::BookStep(Prefix& prefix, Time net, bool steady) {
  BookPending(prefix);
  BookWork(prefix, steady);
  prefix.BookUnits(steady);
  for (std::size_t kind = 0; kind < kWorkKinds.size(); ++kind) {
    (steady ? prefix.steady_inferred : prefix.unsteady_inferred)[kind] +=
        prefix.pending_inferred[kind];
    prefix.pending_inferred[kind] = 0;
  }
  prefix.last_bucket = std::ranges::lower_bound(kStepBounds, Duration(net)) - kStepBounds.begin();
  prefix.buckets[prefix.last_bucket] += 1;
  prefix.steps += 1;
  prefix.step_sum += net;
  Remember(prefix, net);
  if (!steady) {
    BookDrain(prefix);
    prefix.unsteady_steps += 1;
    prefix.unsteady_time += net;
  }
  prefix.steady_history = prefix.steady_history << 1 | static_cast<std::uint64_t>(steady);
  BookCompiling(prefix, net);
  prefix.claimed = 0;
  last_step_end_ = now_;
}

// Adds the step that has just been counted to the history.
void Ledger::Remember(Prefix& prefix, Time net) {
  prefix.next.number = prefix.steps;
  prefix.next.end = now_;
  prefix.next.net = net;
  prefix.next.wait = std::min<Time>(prefix.next.wait, net);
  prefix.history.Add(prefix.next);
  prefix.ForgetNext();
  if (prefix.steps < prefix.history.NextMark()) return;
  double work = 0;
  for (const WorkKind kind : {WorkKind::kSamples, WorkKind::kTokens, WorkKind::kPaddedTokens}) {
    for (const bool inferred : {false, true})
      work = std::max(work, WorkOf(&prefix - prefixes_.data(), kind, inferred));
  }
  const Time apart = prefix.parts[kGc] + prefix.parts[kCommunication] + prefix.parts[kOptimizer];
  prefix.history.Mark(prefix.time[kStep] - apart, work);
}

void Ledger::EndBatch(const Frame& loop, Prefix& prefix) {
  prefix.batches += 1;
  if (prefix.batches < loop.batches_per_step) {
    prefix.batches_end = now_;
    prefix.batches_time = prefix.Pending();
    prefix.batches_compiled = prefix.compiled;
    return;
  }
  prefix.batches = 0;
  BookStep(prefix, prefix.Pending(), prefix.compiled == 0);
}

void Ledger::BookDrain(Prefix& prefix) {
  if ((prefix.steady_history & 1) != 0) prefix.unsteady_time -= prefix.drained;
  prefix.drained = 0;
}

void Ledger::EndStep(Prefix& prefix, bool early) {
  const auto positive = [](auto& amount) { return amount > 0; };
  const bool has_work = prefix.claimed != 0 || std::ranges::any_of(prefix.pending_work, positive) ||
                        std::ranges::any_of(prefix.pending_inferred, positive) ||
                        prefix.touched > kPartBits;
  if (has_work || !early) {
    BookStep(prefix, prefix.gap_time + prefix.Pending(), prefix.compiled == 0);
  } else {
    BookPending(prefix);
    prefix.ForgetNext();
    prefix.compiled = 0;
  }
  prefix.step_open = 0;
}

void Ledger::EndLoop(Prefix& prefix) {
  if (category_ == kStep) {
    EndStep(prefix, /*early=*/true);
  } else if (prefix.batches > 0) {
    // The fetch that ended the loop is booked with this shorter step, but is no part of it.
    BookStep(prefix, prefix.batches_time, prefix.batches_compiled == 0);
  } else {
    BookPending(prefix);
    BookWork(prefix, (prefix.steady_history & 1) != 0);
    prefix.BookUnits((prefix.steady_history & 1) != 0);
    prefix.ForgetNext();
  }
  prefix.step_open = 0;
  prefix.claimed = 0;
  prefix.batches = 0;
}

bool Ledger::IsOpen(ScopeId id) const {
  for (std::int64_t i = depth_; i-- > 0;) {
    if (frames_[i].id == id) return frames_[i].ended == 0;
  }
  return false;
}

ScopeId Ledger::Innermost() const {
  const std::int64_t depth = depth_;
  return depth > 0 ? +frames_[depth - 1].id : 0;
}

bool Ledger::InLoopOrStep() const {
  return std::any_of(frames_.begin(), frames_.begin() + depth_,
                     [](const Frame& frame) { return frame.kind >= kLoopScope; });
}

void Ledger::CloseLater(ScopeId id) { std::ranges::find(frames_, id, &Frame::id)->ended = 1; }

bool Ledger::CloseInside(ScopeId id, PieceSink& sink) {
  const std::int64_t depth = depth_;
  while (frames_[depth_ - 1].id != id) CloseInnermost(/*early=*/true, sink);
  return depth_ != depth;
}

void Ledger::CloseInnermost(bool early, PieceSink& sink) {
  const Frame& frame = frames_[depth_ - 1];
  Prefix& prefix = prefixes_[prefix_];
  if (frame.kind == kStepScope) {
    EmitPiece(sink);
    EndStep(prefix, early);
    prefix.in_gap = 1;
    prefix.gap_start = now_;
    prefix.gap_time = 0;
  } else if (frame.counts_steps != 0) {
    EmitPiece(sink);
    EndLoop(prefix);
  }
  Settle();
  if (frame.kind == kPhaseScope || frame.kind == kLoopScope) {
    AbandonUndecided();
    open_phases_ -= 1;
    prefix.open_phases -= 1;
    if (prefix.open_phases == 0) prefix.gross += now_;
    if (!InStep()) BookDrain(prefix);
  }
  if (frame.times_prefix != 0) {
    prefix.open_phases = 0;
    prefix.gross += now_;
  }
  if (inferring_ != 0 && frame.kind != kPlainScope) TakeElsewhere(prefix_);
  depth_ -= 1;
  Switch(frame.outer_prefix, frame.outer_category, sink);
  if (depth_ > 0 && frames_[depth_ - 1].ended != 0) CloseInnermost(/*early=*/true, sink);
}

void Ledger::CloseAll(PieceSink& sink) {
  EndCompile(sink);
  while (depth_ > 0) CloseInnermost(/*early=*/true, sink);
  AbandonUndecided();
  Settle();
}

void Ledger::Settle() {
  if (InStep()) return;
  Prefix& prefix = prefixes_[prefix_];
  prefix.gap_time += prefix.Pending();
  BookPending(prefix);
}

StepRef Ledger::ClaimStep() {
  Prefix& prefix = prefixes_[prefix_];
  if (!InStep()) {
    Settle();
    return {prefix_, prefix.steps};
  }
  prefix.claimed = 1;
  return {prefix_, prefix.steps + 1};
}

void Ledger::AddTo(StepRef step, const Amounts& work) {
  Prefix& prefix = prefixes_[step.prefix];
  const std::int64_t age = prefix.steps - step.step;
  const bool steady = age >= 0 && age < 64 && (prefix.steady_history >> age & 1) != 0;
  const auto choose = [&](Sums& in_step, Sums& if_steady, Sums& otherwise) -> Sums& {
    if (age < 0 && (prefix.step_open != 0 || step.inferred)) return in_step;
    return steady ? if_steady : otherwise;
  };
  Sums& totals =
      step.inferred
          ? choose(prefix.pending_inferred, prefix.steady_inferred, prefix.unsteady_inferred)
          : choose(prefix.pending_work, prefix.steady_work, prefix.unsteady_work);
  for (std::size_t kind = 0; kind < work.size(); ++kind) {
    if (step.inferred && WorkOf(step.prefix, kWorkKinds[kind], /*inferred=*/false) > 0) continue;
    totals[kind] += work[kind];
  }
}

void Ledger::Fill(Snapshot& snapshot, const PartName& part_name, const PartName& unit_name) const {
  snapshot.wall = Duration(now_);
  snapshot.late_compile = Duration(late_);
  snapshot.last_step_age = Duration(now_ - last_step_end_);
  snapshot.first_step = first_step_;
  snapshot.global_step = GlobalStep();
  snapshot.compiling = compiling_ != 0;
  snapshot.pending += Duration(undecided_);
  snapshot.prefixes.resize(prefix_count_);
  for (std::int64_t i = 0; i < prefix_count_; ++i) {
    const Prefix& from = prefixes_[i];
    PrefixTotals& to = snapshot.prefixes[i];
    for (std::size_t c = 0; c < kCategories.size(); ++c) {
      to.time.at(c) = Duration(from.time[c]);
      to.gross += to.time.at(c);
    }
    if (i != 0) to.gross = Duration(Gross(from));
    snapshot.pending += Duration(from.Pending());
    to.steps = from.steps;
    to.step_sum = Duration(from.step_sum);
    to.steady_steps = from.steps - from.unsteady_steps;
    to.steady = Duration(from.step_sum - from.unsteady_time);
    for (std::size_t kind = 0; kind < kWorkKinds.size(); ++kind) {
      to.steady_work.at(kind) =
          std::max<double>(from.steady_work[kind], from.steady_inferred[kind]);
      to.work.at(kind) = std::max(from.steady_work[kind] + from.unsteady_work[kind],
                                  from.steady_inferred[kind] + from.unsteady_inferred[kind]);
    }
    std::copy(from.buckets.begin(), from.buckets.end(), to.step_buckets.begin());
    to.recompiles = from.recompiles;
    to.recompile_time = Duration(from.recompile_time);
    to.early_recompile_time = Duration(from.early_recompile_time);
    if (from.eager_steps > 0) {
      to.eager_steps = from.eager_steps;
      to.eager_time = Duration(from.eager_time);
      to.compiled_steps = from.steps - from.eager_steps - (from.compiled_first_step > 0 ? 1 : 0);
      to.compiled_time = Duration(from.step_sum - from.eager_time - from.compiled_first_step);
    }
    for (int part = 1; part < kMaxParts; ++part) {
      if (from.parts[part] != 0) to.parts[part_name(part)] = Duration(from.parts[part]);
    }
    for (int unit = 0; unit < kMaxUnits; ++unit) {
      if (from.units[unit] > 0) to.units[unit_name(unit)] = from.units[unit];
      if (from.steady_units[unit] > 0) to.steady_units[unit_name(unit)] = from.steady_units[unit];
    }
    from.history.Fill(to, part_name);
  }
}

}  // namespace steptare::internal
