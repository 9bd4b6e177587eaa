// Where training begins, pauses and ends, and what makes one step of it.
#include <algorithm>
#include <cmath>
#include <utility>

#include "trainer/inference/inferred_loop.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxOptimizers = 256;

}  // namespace

void InferredLoop::Return(bool recorded_gradients) {
  if (!call_) return;
  ModelCall call = *std::exchange(call_, std::nullopt);
  const bool lost_gradients = call.Is(ModelCall::kGradients) && !recorded_gradients;
  call.traits =
      (call.traits & ~ModelCall::kGradients) | (recorded_gradients ? +ModelCall::kGradients : 0);
  const bool evaluates = call_evaluates_ || (lost_gradients && Evaluates(call));
  if (lost_gradients) evaluates ? Evaluate(call) : Follow(call);
  if (!recorded_gradients && (evaluates || HasBatchToEvaluate())) {
    if (evaluation_.open) evaluation_.open->until = at_, evaluation_.open->left_at.reset();
  } else {
    if (evaluation_.open)
      evaluation_.open->left_at = evaluation_.open->left_at.value_or(call.began);
    // A loop that always has the same batch needs no time to draw one.
    if (recorded_gradients && call.input != 0 &&
        std::exchange(last_trained_input_, call.input) == call.input &&
        evaluation_.usual_gap > kUnknown / 2)
      evaluation_.usual_gap = 0;
    if (!evaluation_.open) Resume(call.began);
    training_.round.first_event = training_.round.first_event.value_or(call.began);
    training_.round.first_call = training_.round.first_call.value_or(call.began);
    training_.round.calls += 1;
    last_call_ = event_;
    last_call_traits_ = call.traits;
  }
  if (!recorded_gradients) purposes_.End(call.site, at_);
  active_until_ = at_;
  last_use_ = event_;
  if (recorded_gradients) batches_.Keep(std::move(call));
}

void InferredLoop::Backward(std::optional<std::span<const std::int64_t>> reached, bool in_closure) {
  Return(/*recorded_gradients=*/true);
  fetching_.reset();
  EndAside();
  if (held_.batches == 1 && !purposes_.Generates()) batches_.GiveBack(held_.pass);
  if (purposes_.MostCalls() >= kRollout && training_.round.feeding_calls >= kRollout)
    batches_.SpendPrompts(last_feeding_call_);
  const BatchCounter::Origin origin = batches_.Train(reached, in_closure, event_);
  const Time began = origin.called.value_or(origin.fetched.value_or(at_));
  const bool rolled_out = JudgeHeld(origin);
  if (!training_.begun) BeginTraining(origin, rolled_out);
  Resume(began);
  Settle();
  if (training_.round.first_unclear && training_.round.backwards == 0)
    baseline_.unclear += std::max<Time>(began - *training_.round.first_unclear, 0);
  timeline_.Suppose(timeline_.TrainingPrefix());
  training_.round.first_event = training_.round.first_event.value_or(began);
  training_.round.first_call = training_.round.first_call.value_or(began);
  training_.round.first_trained = training_.round.first_trained.value_or(began);
  training_.round.trained_calls += origin.calls;
  training_.round.backwards += 1;
  training_.round.in_closure = in_closure;
  stated_.backward_in = account_.prefix();
  last_use_ = last_backward_ = event_;
  if (!account_.InStep()) return;
  // The program's step may end at any time, so its work cannot wait for the update.
  timeline_.StatesSteps(account_.prefix());
  const std::int64_t step = account_.ledger().Steps(account_.prefix()) + 1;
  if (std::exchange(stated_.step, step) != step) training_.step = {};
  Merge(batches_.TakeTrained());
  AddTrainingWork({account_.prefix(), step, /*inferred=*/true},
                  /*first=*/!std::exchange(training_.step.booked, true));
}

void InferredLoop::BeginTraining(const BatchCounter::Origin& origin, bool rolled_out) {
  Time start = std::min(origin.fetched.value_or(at_), origin.called.value_or(at_));
  if (rolled_out) start = timeline_.decided();
  if (training_.round.calls - origin.calls >= kRollout) {
    start = std::min(start, training_.round.first_call.value_or(start));
    rolled_out = true;
  }
  GiveUpGaps();
  evaluation_.prefix = 0;
  timeline_.Nest(0, /*nested=*/false);
  training_.fed_by_loader = origin.fetched.has_value();
  training_.before_first_step += timeline_.Take(start);
  if (training_.fed_by_loader || rolled_out)
    timeline_.GiveUp(std::exchange(training_.before_first_step, 0));
  if (origin.pass != nullptr && origin.pass->dropped && origin.pass->fetches == 1 && !rolled_out) {
    start = origin.called.value_or(at_);
    training_.look = {timeline_.Take(start), std::exchange(origin.pass->wait, 0)};
  }
  for (Pass& pass : batches_.passes()) {
    if (pass.role != Pass::Role::kTrains && !batches_.IsZipped(pass))
      timeline_.GiveUp(std::exchange(pass.wait, 0));
  }
  training_.begun = true;
  training_.paused = false;
  training_.round.began = start;
  training_.round.interrupted = true;
}

// Of a gap beside an evaluation, training has as much as lies between two steps anyway.
void InferredLoop::Leave(Time at) {
  if (training_.begun && !training_.paused) {
    BookStep();
    training_.open.step += timeline_.Take(std::min(active_until_, at));
    timeline_.Give(timeline_.TrainingPrefix(), {.step = timeline_.Fence()}, /*in_next_step=*/true);
    evaluation_.usual_gap = training_.round.backwards > 0
                                ? kUnknown
                                : baseline_.to_call.Or(kUnknown) + training_.round.owed;
    const Time kept = timeline_.Take(std::min(at, timeline_.decided() + evaluation_.usual_gap));
    training_.open.step += kept;
    evaluation_.usual_gap -= kept;
    training_.paused = training_.round.interrupted = true;
    // An earlier evaluation in this step is nested, since training has gone on after it.
    timeline_.Nest(evaluation_.prefix, /*nested=*/evaluation_.prefix != 0);
    evaluation_.prefix = 0;
  }
  evaluation_.gaps_beside += timeline_.Take(at);
}

void InferredLoop::GiveUpGaps() {
  if (held_.is_on) {
    held_.gaps += std::exchange(evaluation_.gaps_beside, 0);
    held_.between_calls += std::exchange(evaluation_.between_calls, 0);
    return;
  }
  const Time lead = std::min(evaluation_.gaps_beside, std::exchange(evaluation_.between_calls, 0));
  BookAside({evaluation_.prefix, {.step = lead}});
  const Time rest = std::exchange(evaluation_.gaps_beside, 0) - lead;
  training_.dropped += training_.begun ? rest : 0;
  timeline_.GiveUp(rest);
}

void InferredLoop::Resume(Time at) {
  if (!training_.begun || !std::exchange(training_.paused, false)) return;
  for (const Pass& pass : batches_.passes()) {
    // From a fetch for this batch on, it is training for sure.
    if (!pass.unclaimed.empty() && pass.unclaimed.back().at >= timeline_.decided())
      at = std::min(at, pass.unclaimed.back().at);
  }
  // With an evaluation after each step, no usual gap ever shows.
  if (evaluation_.usual_gap > kUnknown / 2 && baseline_.to_call.count() == 0 && !held_.is_on &&
      baseline_.steps >= kRollout && training_.round.backwards == 0 && !training_.fed_by_loader)
    baseline_.pauses += std::max<Time>(at - timeline_.decided() - last_step_time_ / 2, 0);
  evaluation_.gaps_beside += timeline_.Take(at - evaluation_.usual_gap);
  GiveUpGaps();
}

void InferredLoop::TakeWaits(StepTimes& times, bool all) {
  times.wait += std::exchange(queue_wait_, 0);
  for (Pass& pass : batches_.passes()) {
    if (all || pass.role == Pass::Role::kTrains) times.wait += std::exchange(pass.wait, 0);
  }
}

// With nothing new to apply, it is the update that some loops make after an epoch. A second such
// update shows that the work is of a kind that cannot be seen.
bool InferredLoop::IsEmpty(const Update& update) {
  if (training_.round.calls > 0 || call_ || baseline_.backwards.Or(0) == 0 ||
      training_.passed_over == update.optimizer || training_.follows_unseen_work)
    return false;
  training_.passed_over = update.optimizer;
  training_.passed_over_load = {};
  return true;
}

void InferredLoop::EndUpdate(const Update& update) noexcept {
  common_.lost_an_update = common_.lost_an_update || !account_.Own();
  On([&] {
    if (capture_ != nullptr) return void(capture_->emplace_back(update));
    const bool repeats = std::ranges::count(training_.step.optimizers, update.optimizer) > 0 ||
                         training_.step.optimizers.empty();
    const bool is_unseen = training_.round.backwards == 0 && repeats;
    if (is_unseen && IsEmpty(update)) return;
    // What was passed over as empty was so, if the next update is not.
    if (!is_unseen && !training_.passed_over_joined) training_.passed_over = 0;
    training_.follows_unseen_work = is_unseen && training_.round.calls == 0;
    if (is_unseen) {
      Backward(std::nullopt, /*in_closure=*/false);
      training_.round.backwards = 0;
    }
    Return(/*recorded_gradients=*/true);
    Time end = at_;
    const Time owed =
        update.noticed ? std::max<Time>(baseline_.to_notice.Or(0) - (at_ - active_until_), 0) : 0;
    if (update.noticed) {
      end = std::min(at_, active_until_ + baseline_.to_notice.Or(kUnknown));
      if (update.ago) end = std::max(end, at_ - update.ago->count());
      baseline_.to_notice.Add(at_ - active_until_);
      timeline_.GiveUp(std::exchange(training_.before_first_step, 0));
    }
    timeline_.MarkDevice(/*in_body=*/false);
    Counted counted = batches_.EndUpdate(event_);
    if (update.guessed) counted.guesses.push_back(&guess::kNoUpdate);
    if (!account_.InStep() && (repeats || (counted.from_loader && !counted.is_beside))) {
      BookStep();
      training_.step = {};
    }
    training_.step.times += std::exchange(training_.open, {});
    training_.step.times.step += timeline_.Take(end);
    TakeWaits(training_.step.times, /*all=*/true);
    batches_.Tidy();
    if (training_.step.optimizers.empty()) training_.step.first_round = training_.round;
    Step& step = training_.step;
    step.count = std::max(step.count, update.count);
    if (std::exchange(training_.passed_over, 0) == update.optimizer && step.optimizers.empty()) {
      step.count += 1;
      counted.load.Add(training_.passed_over_load);
      training_.first_optimizer = 0;
    }
    // A new optimiser may join the step of the others, or take over from them.
    const bool is_new = std::ranges::count(training_.optimizers, update.optimizer) == 0;
    if (is_new && training_.optimizers.size() < kMaxOptimizers)
      training_.optimizers.push_back(update.optimizer);
    training_.passed_over_joined = is_new && !step.optimizers.empty() && baseline_.steps > 0;
    if (training_.passed_over_joined) {
      training_.passed_over = update.optimizer;
      training_.passed_over_load = {counted.load.amounts};
    }
    step.optimizers.push_back(update.optimizer);
    const double samples_before = step.samples;
    Merge(std::move(counted));
    if (step.samples > samples_before) training_.passed_over_load = {};
    training_.round = {.began = end, .owed = owed};
    active_until_ = end;
    training_.update_was_noticed = update.noticed;
    if (std::ssize(training_.step.optimizers) < update.optimizers || account_.InStep()) return;
    const Load work{step.counted.load.amounts};
    const bool is_late = !step.counted.load.late.empty();
    BookStep();
    if (!is_late) BeginStreak(update, step, work);
    training_.step = {};
  });
}

// A batch counts once, however many models see it.
void InferredLoop::Merge(Counted counted) {
  Counted& step = training_.step.counted;
  const bool is_first = step.model == 0 && !step.from_loader;
  const bool seen = !counted.inputs.empty() && counted.inputs[0] != 0 &&
                    std::ranges::count(step.inputs, counted.inputs[0]) > 0;
  if (is_first || counted.from_loader ||
      (counted.model == step.model && !seen && (counted.has_own_input || !step.has_own_input))) {
    step.load.Add(counted.load);
    step.guesses.insert(step.guesses.end(), counted.guesses.begin(), counted.guesses.end());
    step.same_batch = step.same_batch || counted.same_batch;
    step.from_loader = step.from_loader || counted.from_loader;
    training_.step.samples += counted.load.samples();
    step.has_own_input = step.has_own_input || counted.has_own_input;
    if (is_first) step.model = counted.model;
    if (is_first) step.inputs = std::move(counted.inputs);
  } else if (counted.has_own_input && !step.from_loader && !step.same_batch &&
             counted.load.samples() > training_.step.samples) {
    step.guesses.push_back(&guess::kModelsDiffer);
  }
}

void InferredLoop::AddTrainingWork(StepRef step, bool first, std::int64_t shares) {
  Counted& counted = training_.step.counted;
  const bool has_samples =
      training_.step.samples > 0 || counted.same_batch || counted.load.Has(WorkKind::kSamples);
  if (first && !has_samples) counted.guesses.push_back(&guess::kNoSamples);
  Amounts rest{};
  for (std::size_t i = 0; shares > 1 && i < rest.size(); ++i) {
    const double share = std::floor(counted.load.amounts[i] / static_cast<double>(shares));
    rest[i] = std::exchange(counted.load.amounts[i], share) - share;
  }
  for (const auto& [kind, amount] : common_.per_step) {
    counted.load[kind] = first ? amount : 0;
    std::erase_if(counted.load.late, [&](const auto& late) { return late.first == kind; });
  }
  AddWork(step, counted, /*is_training=*/true);
  counted.load.amounts = rest;
}

// An evaluation between a step's updates has it booked early; the rest then adds only its time.
void InferredLoop::BookStep() {
  if (training_.step.optimizers.empty()) return;
  const int prefix = timeline_.TrainingPrefix();
  StepTimes times = std::exchange(training_.step.times, {});
  const bool counts = !std::exchange(training_.step.booked, true) && !timeline_.StatesSteps(prefix);
  const Time net = times.total();
  baseline_.Add(net, std::exchange(training_.dropped, 0));
  if (const int from = std::exchange(evaluation_.prefix, 0);
      from != 0 || (training_.step.first_round.interrupted && counts && baseline_.steps > 0)) {
    timeline_.Nest(from != 0 ? from : stated_.last_phase,
                   /*nested=*/from != 0 || account_.ledger().StatedPrefix() == 0);
  }
  if (counts) Weigh(prefix, net);
  for (std::int64_t left = counts ? training_.step.count : 1; left > 0; --left) {
    const StepTimes share{times.step / left, times.wait / left};
    times = {times.step - share.step, times.wait - share.wait};
    timeline_.Give(prefix, share, /*in_next_step=*/true);
    StepRef step{prefix, account_.ledger().Steps(prefix), /*inferred=*/true};
    if (counts)
      account_.Infer([&](Ledger& ledger, PieceSink&) { step = ledger.CountStep(prefix); });
    AddTrainingWork(step, counts, left);
  }
}

// Learns from a step that was counted, and marks what rests on a guess.
void InferredLoop::Weigh(int prefix, Time step_time) {
  const Round& round = training_.step.first_round;
  if (round.backwards > 8 && round.backwards > 4 * baseline_.backwards.Or(round.backwards) &&
      !round.in_closure) {
    doubts_.Set(prefix, guess::kOddStep);
  }
  baseline_.Learn(round, last_step_time_ = step_time);
  if (baseline_.steps > 1 && training_.look.total() > 0) {
    const StepTimes look = std::exchange(training_.look, {});
    training_.fed_by_loader = training_.step.counted.from_loader;
    if (training_.fed_by_loader) timeline_.Give(prefix, look, /*in_next_step=*/false);
    if (!training_.fed_by_loader) training_.before_first_step = look.total();
  }
  if (training_.before_first_step > 0 && baseline_.to_trained.count() > 0) {
    // The first step began as long before its first call as the others do.
    const Time lead = std::min(training_.before_first_step, baseline_.to_trained.Or(0));
    timeline_.Give(prefix, {.step = lead}, /*in_next_step=*/false);
    timeline_.GiveUp(std::exchange(training_.before_first_step, 0) - lead);
  }
  if (training_.first_optimizer != 0 && training_.first_optimizer != training_.step.optimizers[0])
    doubts_.Set(prefix, guess::kTurns);
  const bool takes_turns = training_.step.optimizers.size() > 1 && !training_.update_was_noticed;
  training_.first_optimizer = takes_turns ? training_.step.optimizers[0] : 0;
  baseline_.MarkDoubts(prefix, doubts_);
}

// What has had no update is none. The last step of a loader's loop lasts as the others do.
void InferredLoop::EndTraining() {
  Return(/*recorded_gradients=*/false);
  for (Pass& pass : batches_.passes()) Judge(pass, /*for_good=*/true);
  EndAside();
  GiveUpHolding();
  GiveUpGaps();
  if (training_.begun) {
    const int prefix = timeline_.TrainingPrefix();
    timeline_.Give(prefix, std::exchange(training_.look, {}), /*in_next_step=*/false);
    BookStep();
    if (!training_.paused)
      timeline_.Give(prefix, {.step = timeline_.Fence()}, /*in_next_step=*/false);
    training_.open.step += timeline_.Take(at_);
    if (training_.round.backwards > 0 && account_.ledger().Steps(prefix) == 0) {
      // No update was ever seen, so there is work and time, and no step.
      const Time idle = std::min(training_.open.step, at_ - active_until_);
      TakeWaits(training_.open, /*all=*/false);
      timeline_.Give(prefix, {training_.open.step - idle, training_.open.wait},
                     /*in_next_step=*/false);
      training_.open = {.step = idle};
      Counted counted = batches_.trained();
      counted.guesses.push_back(&guess::kNeverUpdated);
      AddWork({prefix, 0, /*inferred=*/true}, counted, /*is_training=*/true);
    } else if (training_.fed_by_loader && !training_.update_was_noticed) {
      const Time tail = std::min(training_.open.step, baseline_.to_event.Or(0));
      timeline_.Give(prefix, {.step = tail}, /*in_next_step=*/false);
      training_.open.step -= tail;
    }
  }
  TakeWaits(training_.open, /*all=*/true);
  timeline_.GiveUp(training_.open.total() + timeline_.Take(at_) +
                   std::exchange(training_.before_first_step, 0));
  batches_.EndUpdate(event_);
  training_.begun = training_.paused = false;
  evaluation_.prefix = 0;
  training_.dropped = training_.first_optimizer = training_.passed_over = 0;
  training_.optimizers.clear();
  training_.open = {};
  training_.step = {};
  training_.round = {};
}

}  // namespace steptare::internal
