// Where training begins, pauses and ends, and what makes one step of it.
#include <algorithm>
#include <utility>

#include "trainer/inference/inferred_loop.h"

namespace steptare::internal {
namespace {

constexpr Time kUnknown = INT64_MAX / 4;

}  // namespace

void InferredLoop::Return(bool recorded_gradients) {
  if (!call_) return;
  ModelCall call = *std::exchange(call_, std::nullopt);
  call.traits =
      (call.traits & ~ModelCall::kGradients) | (recorded_gradients ? +ModelCall::kGradients : 0);
  if (!call_evaluates_ && Evaluates(call)) Evaluate(call);
  const Pass* const pass = evaluation_.open && evaluation_.open->in_step
                               ? batches_.Find(evaluation_.open->pass)
                               : nullptr;
  const bool has_its_batch =
      pass != nullptr && !pass->ended && pass->role == Pass::Role::kEvaluates;
  if (Evaluates(call) || (has_its_batch && !recorded_gradients)) {
    if (evaluation_.open) evaluation_.open->until = at_, evaluation_.open->left_at.reset();
  } else {
    if (evaluation_.open)
      evaluation_.open->left_at = evaluation_.open->left_at.value_or(call.began);
    if (!evaluation_.open) Resume(call.began);
    training_.round.first_event = training_.round.first_event.value_or(call.began);
    training_.round.first_call = training_.round.first_call.value_or(call.began);
    training_.round.calls += 1;
    if (call.Is(ModelCall::kTrained) && !recorded_gradients)
      training_.round.own_calls += 1, training_.round.own_samples = call.load.samples();
    last_call_ = event_;
    last_call_traits_ = call.traits;
  }
  active_until_ = at_;
  last_use_ = event_;
  if (recorded_gradients) batches_.Keep(std::move(call));
}

void InferredLoop::Backward(std::optional<std::span<const std::int64_t>> reached, bool in_closure) {
  Return(/*recorded_gradients=*/true);
  fetching_.reset();
  EndAside();
  const BatchCounter::Origin origin = batches_.Train(reached, in_closure, event_);
  const Time began = origin.called.value_or(origin.fetched.value_or(at_));
  if (!training_.begun) BeginTraining(origin);
  Resume(began);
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

void InferredLoop::BeginTraining(const BatchCounter::Origin& origin) {
  Time start = std::min(origin.fetched.value_or(at_), origin.called.value_or(at_));
  const bool rolled_out = training_.round.calls - origin.calls >= kRollout;
  if (rolled_out) start = std::min(start, training_.round.first_call.value_or(start));
  GiveUpGaps();
  evaluation_.prefix = 0;
  const int prefix = timeline_.TrainingPrefix();
  timeline_.Book(
      [&](Ledger& ledger, PieceSink& sink) { ledger.Resume(prefix, 0, /*nested=*/false, sink); });
  training_.fed_by_loader = origin.fetched.has_value();
  training_.before_first_step += timeline_.Take(start);
  if (training_.fed_by_loader || rolled_out)
    timeline_.GiveUp(std::exchange(training_.before_first_step, 0));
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
    evaluation_.prefix = 0;
    const int prefix = timeline_.TrainingPrefix();
    timeline_.Book(
        [&](Ledger& ledger, PieceSink& sink) { ledger.Resume(prefix, 0, /*nested=*/false, sink); });
  }
  evaluation_.gaps_beside += timeline_.Take(at);
}

void InferredLoop::GiveUpGaps() {
  const Time lead = std::min(evaluation_.gaps_beside, std::exchange(evaluation_.between_calls, 0));
  timeline_.Give(evaluation_.prefix, {.step = lead}, /*in_next_step=*/false);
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
  evaluation_.gaps_beside += timeline_.Take(at - evaluation_.usual_gap);
  GiveUpGaps();
}

void InferredLoop::TakeWaits(StepTimes& times, bool all) {
  times.wait += std::exchange(queue_wait_, 0);
  for (Pass& pass : batches_.passes()) {
    if (all || pass.role == Pass::Role::kTrains) times.wait += std::exchange(pass.wait, 0);
  }
}

void InferredLoop::EndUpdate(const Update& update) noexcept {
  On([&] {
    const bool repeats = std::ranges::count(training_.step.optimizers, update.optimizer) > 0 ||
                         training_.step.optimizers.empty();
    if (training_.round.backwards == 0 && repeats) {
      // With nothing new to apply, it is the update that some loops make after an epoch.
      if (training_.round.calls == 0 && !call_ && baseline_.backwards.Or(0) > 0) return;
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
    training_.step.times.step += std::exchange(training_.open.step, 0) + timeline_.Take(end);
    training_.step.times.wait += std::exchange(training_.open.wait, 0);
    TakeWaits(training_.step.times, /*all=*/true);
    batches_.Tidy();
    if (training_.step.optimizers.empty()) training_.step.first_round = training_.round;
    training_.step.optimizers.push_back(update.optimizer);
    Merge(std::move(counted));
    training_.round = {.began = end, .owed = owed};
    active_until_ = end;
    training_.update_was_noticed = update.noticed;
    if (std::ssize(training_.step.optimizers) < update.optimizers || account_.InStep()) return;
    BookStep();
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

void InferredLoop::AddTrainingWork(StepRef step, bool first) {
  Counted& counted = training_.step.counted;
  const bool has_samples =
      training_.step.samples > 0 || counted.same_batch || counted.load.Has(WorkKind::kSamples);
  if (first && !has_samples) counted.guesses.push_back(&guess::kNoSamples);
  for (const auto& [kind, amount] : per_step_) {
    counted.load[kind] = first ? amount : 0;
    std::erase_if(counted.load.late, [&](const auto& late) { return late.first == kind; });
  }
  AddWork(step, counted);
}

// An evaluation between a step's updates has it booked early; the rest then adds only its time.
void InferredLoop::BookStep() {
  if (training_.step.optimizers.empty()) return;
  const int prefix = timeline_.TrainingPrefix();
  const StepTimes times = std::exchange(training_.step.times, {});
  const bool counts = !std::exchange(training_.step.booked, true) && !timeline_.StatesSteps(prefix);
  timeline_.Give(prefix, times, /*in_next_step=*/true);
  baseline_.Add(times.step + times.wait, std::exchange(training_.dropped, 0));
  if (const int from = std::exchange(evaluation_.prefix, 0);
      from != 0 || (training_.step.first_round.interrupted && counts && baseline_.steps > 0)) {
    const bool nested = from != 0 || account_.ledger().StatedPrefix() == 0;
    timeline_.Book([&](Ledger& ledger, PieceSink& sink) {
      ledger.Resume(prefix, from != 0 ? from : stated_.last_phase, nested, sink);
    });
  }
  StepRef step{prefix, account_.ledger().Steps(prefix), /*inferred=*/true};
  if (counts) {
    timeline_.Book([&](Ledger& ledger, PieceSink&) { step = ledger.CountStep(prefix); });
    Weigh(prefix, times.step + times.wait);
  }
  AddTrainingWork(step, counts);
}

// Learns from a step that was counted, and marks what rests on a guess.
void InferredLoop::Weigh(int prefix, Time step_time) {
  const Round& round = training_.step.first_round;
  if (round.backwards > 8 && round.backwards > 4 * baseline_.backwards.Or(round.backwards) &&
      !round.in_closure) {
    doubts_.Set(prefix, guess::kOddStep);
  }
  baseline_.Learn(round, training_.step.samples, step_time);
  if (training_.before_first_step > 0 && baseline_.to_trained.count() > 0) {
    // The first step began as long before its first call as the others do.
    const Time lead = std::min(training_.before_first_step, baseline_.to_trained.Or(0));
    timeline_.Give(prefix, {.step = lead}, /*in_next_step=*/false);
    timeline_.GiveUp(std::exchange(training_.before_first_step, 0) - lead);
  }
  if (training_.first_optimizer != 0 && training_.first_optimizer != training_.step.optimizers[0])
    doubts_.Set(prefix, guess::kTurns);
  training_.first_optimizer = training_.step.optimizers.size() > 1 && !training_.update_was_noticed
                                  ? training_.step.optimizers[0]
                                  : 0;
  baseline_.MarkDoubts(prefix, doubts_);
}

// What has had no update is none. The last step of a loader's loop lasts as the others do.
void InferredLoop::EndTraining() {
  Return(/*recorded_gradients=*/false);
  for (Pass& pass : batches_.passes()) Judge(pass, /*for_good=*/true);
  EndAside();
  GiveUpGaps();
  if (training_.begun) {
    const int prefix = timeline_.TrainingPrefix();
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
      AddWork({prefix, 0, /*inferred=*/true}, counted);
    } else if (training_.fed_by_loader && !training_.update_was_noticed) {
      const Time tail = std::min(training_.open.step, baseline_.to_event.Or(0));
      timeline_.Give(prefix, {.step = tail}, /*in_next_step=*/false);
      training_.open.step -= tail;
    }
  }
  TakeWaits(training_.open, /*all=*/true);
  timeline_.GiveUp(training_.open.step + training_.open.wait + timeline_.Take(at_) +
                   std::exchange(training_.before_first_step, 0));
  batches_.EndUpdate(event_);
  training_.begun = training_.paused = false;
  evaluation_.prefix = 0;
  training_.dropped = training_.first_optimizer = 0;
  training_.open = {};
  training_.step = {};
  training_.round = {};
}

}  // namespace steptare::internal
