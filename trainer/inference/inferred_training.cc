// Where training begins, pauses and ends, and what makes one step of it.
#include <algorithm>
#include <utility>

#include "trainer/inference/inferred_loop.h"

namespace steptare::internal {
namespace {

constexpr Time kUnknown = INT64_MAX / 4;
// Fewer calls before the first batch are a look at the model, and more are a rollout.
constexpr std::int64_t kRollout = 3;
// A guess that moves net time by less than one part in this many is not worth a mark.
constexpr Time kTolerance = 50;
constexpr Time kShortestPause = Duration(std::chrono::milliseconds(50)).count();

}  // namespace

void InferredLoop::Return(bool recorded_gradients) {
  if (!call_) return;
  ModelCall call = *std::exchange(call_, std::nullopt);
  call.traits =
      (call.traits & ~ModelCall::kGradients) | (recorded_gradients ? +ModelCall::kGradients : 0);
  if (!call_evaluates_ && Evaluates(call)) Evaluate(call);
  const Pass* const pass = aside_ && aside_->in_step ? batches_.Find(aside_->pass) : nullptr;
  const bool has_its_batch =
      pass != nullptr && !pass->ended && pass->role == Pass::Role::kEvaluates;
  if (Evaluates(call) || (has_its_batch && !recorded_gradients)) {
    if (aside_) aside_->until = at_, aside_->left_at.reset();
  } else {
    if (aside_) aside_->left_at = aside_->left_at.value_or(call.began);
    if (!aside_) Resume(call.began);
    round_.first_event = round_.first_event.value_or(call.began);
    round_.first_call = round_.first_call.value_or(call.began);
    round_.calls += 1;
    if (call.Is(ModelCall::kTrained) && !recorded_gradients)
      round_.own_calls += 1, round_.own_samples = call.load.samples();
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
  if (!training_) BeginTraining(origin);
  Resume(began);
  Suppose(TrainingPrefix());
  round_.first_event = round_.first_event.value_or(began);
  round_.first_call = round_.first_call.value_or(began);
  round_.first_trained = round_.first_trained.value_or(began);
  round_.trained_calls += origin.calls;
  round_.backwards += 1;
  round_.in_closure = in_closure;
  last_backward_in_ = account_.prefix();
  last_use_ = last_backward_ = event_;
  if (!account_.InStep()) return;
  // The program's step may end at any time, so its work cannot wait for the update.
  StatesSteps(account_.prefix());
  const std::int64_t step = account_.ledger().Steps(account_.prefix()) + 1;
  if (std::exchange(stated_step_, step) != step) step_ = {};
  Merge(batches_.TakeTrained());
  AddTrainingWork({account_.prefix(), step, /*inferred=*/true},
                  /*first=*/!std::exchange(step_.booked, true));
}

void InferredLoop::BeginTraining(const BatchCounter::Origin& origin) {
  Time start = std::min(origin.fetched.value_or(at_), origin.called.value_or(at_));
  const bool rolled_out = round_.calls - origin.calls >= kRollout;
  if (rolled_out) start = std::min(start, round_.first_call.value_or(start));
  GiveUpSpare();
  away_in_ = 0;
  const int prefix = TrainingPrefix();
  Book([&](Ledger& ledger, PieceSink& sink) { ledger.Resume(prefix, 0, /*nested=*/false, sink); });
  fed_ = origin.fetched.has_value();
  head_ += Take(start);
  if (fed_ || rolled_out) GiveUp(std::exchange(head_, 0));
  for (Pass& pass : batches_.passes()) {
    if (pass.role != Pass::Role::kTrains && !batches_.IsZipped(pass))
      GiveUp(std::exchange(pass.wait, 0));
  }
  training_ = true;
  away_ = false;
  round_.began = start;
  round_.interrupted = true;
}

// Of a gap beside an evaluation, training has as much as lies between two steps anyway.
void InferredLoop::Leave(Time at) {
  if (training_ && !away_) {
    BookStep();
    open_.step += Take(std::min(active_until_, at));
    Give(TrainingPrefix(), {.step = Fence()}, /*in_next_step=*/true);
    allowance_ = round_.backwards > 0 ? kUnknown : to_call_.Or(kUnknown) + round_.owed;
    const Time kept = Take(std::min(at, cursor_ + allowance_));
    open_.step += kept;
    allowance_ -= kept;
    away_ = round_.interrupted = true;
    away_in_ = 0;
    const int prefix = TrainingPrefix();
    Book(
        [&](Ledger& ledger, PieceSink& sink) { ledger.Resume(prefix, 0, /*nested=*/false, sink); });
  }
  spare_ += Take(at);
}

void InferredLoop::GiveUpSpare() {
  const Time lead = std::min(spare_, std::exchange(aside_lead_, 0));
  Give(away_in_, {.step = lead}, /*in_next_step=*/false);
  const Time rest = std::exchange(spare_, 0) - lead;
  dropping_ += training_ ? rest : 0;
  GiveUp(rest);
}

void InferredLoop::Resume(Time at) {
  if (!training_ || !std::exchange(away_, false)) return;
  for (const Pass& pass : batches_.passes()) {
    // From a fetch for this batch on, it is training for sure.
    if (!pass.unclaimed.empty() && pass.unclaimed.back().at >= cursor_)
      at = std::min(at, pass.unclaimed.back().at);
  }
  spare_ += Take(at - allowance_);
  GiveUpSpare();
}

void InferredLoop::TakeWaits(Times& times, bool all) {
  times.wait += std::exchange(queue_wait_, 0);
  for (Pass& pass : batches_.passes()) {
    if (all || pass.role == Pass::Role::kTrains) times.wait += std::exchange(pass.wait, 0);
  }
}

void InferredLoop::EndUpdate(const Update& update) noexcept {
  On([&] {
    const bool repeats =
        std::ranges::count(step_.optimizers, update.optimizer) > 0 || step_.optimizers.empty();
    if (round_.backwards == 0 && repeats) {
      // With nothing new to apply, it is the update that some loops make after an epoch.
      if (round_.calls == 0 && !call_ && backwards_.Or(0) > 0) return;
      Backward(std::nullopt, /*in_closure=*/false);
      round_.backwards = 0;
    }
    Return(/*recorded_gradients=*/true);
    Time end = at_;
    const Time owed =
        update.noticed ? std::max<Time>(to_notice_.Or(0) - (at_ - active_until_), 0) : 0;
    if (update.noticed) {
      end = std::min(at_, active_until_ + to_notice_.Or(kUnknown));
      if (update.ago) end = std::max(end, at_ - update.ago->count());
      to_notice_.Add(at_ - active_until_);
      GiveUp(std::exchange(head_, 0));
    }
    MarkDevice(/*in_body=*/false);
    Counted counted = batches_.EndUpdate(event_);
    if (update.guessed) counted.guesses.push_back(&guess::kNoUpdate);
    if (!account_.InStep() && (repeats || (counted.from_loader && !counted.is_beside))) {
      BookStep();
      step_ = {};
    }
    step_.times.step += std::exchange(open_.step, 0) + Take(end);
    step_.times.wait += std::exchange(open_.wait, 0);
    TakeWaits(step_.times, /*all=*/true);
    batches_.Tidy();
    if (step_.optimizers.empty()) step_.first_round = round_;
    step_.optimizers.push_back(update.optimizer);
    Merge(std::move(counted));
    round_ = {.began = end, .owed = owed};
    active_until_ = end;
    noticed_ = update.noticed;
    if (std::ssize(step_.optimizers) < update.optimizers || account_.InStep()) return;
    BookStep();
    step_ = {};
  });
}

// A batch counts once, however many models see it.
void InferredLoop::Merge(Counted counted) {
  Counted& step = step_.counted;
  const bool is_first = step.model == 0 && !step.from_loader;
  const bool seen = !counted.inputs.empty() && counted.inputs[0] != 0 &&
                    std::ranges::count(step.inputs, counted.inputs[0]) > 0;
  if (is_first || counted.from_loader ||
      (counted.model == step.model && !seen && (counted.has_own_input || !step.has_own_input))) {
    step.load.Add(counted.load);
    step.guesses.insert(step.guesses.end(), counted.guesses.begin(), counted.guesses.end());
    step.same_batch = step.same_batch || counted.same_batch;
    step.from_loader = step.from_loader || counted.from_loader;
    step_.samples += counted.load.samples();
    step.has_own_input = step.has_own_input || counted.has_own_input;
    if (is_first) step.model = counted.model;
    if (is_first) step.inputs = std::move(counted.inputs);
  } else if (counted.has_own_input && !step.from_loader && !step.same_batch &&
             counted.load.samples() > step_.samples) {
    step.guesses.push_back(&guess::kModelsDiffer);
  }
}

void InferredLoop::AddTrainingWork(StepRef step, bool first) {
  Counted& counted = step_.counted;
  const bool has_samples =
      step_.samples > 0 || counted.same_batch || counted.load.Has(WorkKind::kSamples);
  if (first && !has_samples) counted.guesses.push_back(&guess::kNoSamples);
  for (const auto& [kind, amount] : per_step_) {
    counted.load[kind] = first ? amount : 0;
    std::erase_if(counted.load.late, [&](const auto& late) { return late.first == kind; });
  }
  AddWork(step, counted);
}

// An evaluation between a step's updates has it booked early; the rest then adds only its time.
void InferredLoop::BookStep() {
  if (step_.optimizers.empty()) return;
  const int prefix = TrainingPrefix();
  const Times times = std::exchange(step_.times, {});
  const bool counts = !std::exchange(step_.booked, true) && !StatesSteps(prefix);
  Give(prefix, times, /*in_next_step=*/true);
  net_ += times.step + times.wait;
  dropped_ += std::exchange(dropping_, 0);
  if (const int from = std::exchange(away_in_, 0);
      from != 0 || (step_.first_round.interrupted && counts && steps_ > 0)) {
    const bool nested = from != 0 || account_.ledger().StatedPrefix() == 0;
    Book([&](Ledger& ledger, PieceSink& sink) {
      ledger.Resume(prefix, from != 0 ? from : last_stated_, nested, sink);
    });
  }
  StepRef step{prefix, account_.ledger().Steps(prefix), /*inferred=*/true};
  if (counts) {
    Book([&](Ledger& ledger, PieceSink&) { step = ledger.CountStep(prefix); });
    steps_ += 1;
    Weigh(prefix, times.step + times.wait);
  }
  AddTrainingWork(step, counts);
}

// Learns what is usual, and marks the rates if too much time was not.
void InferredLoop::Weigh(int prefix, Time step_time) {
  const auto judge = [&](const Round& round) {
    const Time lead = round.first_trained.value_or(round.began) - round.began;
    if (lead <= kShortestPause && round.calls <= round.trained_calls) return;
    const Time excess = lead - to_trained_.Or(0);
    const bool more_calls = round.calls - round.trained_calls > other_calls_.Or(0);
    const bool is_pause = excess > std::max(2 * step_time_.Or(0), kShortestPause);
    if (excess > 0 && (more_calls || is_pause)) odd_ += excess;
  };
  const Round& round = step_.first_round;
  if (!round.interrupted) {
    to_event_.Add(round.first_event.value_or(round.began) - round.began);
    to_call_.Add(round.first_call.value_or(round.began) - round.began);
    to_trained_.Add(round.first_trained.value_or(round.began) - round.began);
  }
  if (!round.interrupted || steps_ == 1) first_rounds_.push_back(round);
  if (to_call_.count() >= 3) {
    std::ranges::for_each(first_rounds_, judge);
    first_rounds_.clear();
  }
  // Too few for a rollout, and not on the step's batch: that looks like a test.
  if (round.own_calls > 0 && round.own_calls < kRollout && round.own_samples != step_.samples &&
      round.backwards > 0) {
    odd_ += round.first_trained.value_or(0) - round.first_call.value_or(0);
  }
  if (head_ > 0 && to_trained_.count() > 0) {
    // The first step began as long before its first call as the others do.
    const Time lead = std::min(head_, to_trained_.Or(0));
    Give(prefix, {.step = lead}, /*in_next_step=*/false);
    GiveUp(std::exchange(head_, 0) - lead);
  }
  if (round.backwards > 8 && round.backwards > 4 * backwards_.Or(round.backwards) &&
      !round.in_closure) {
    doubts_.Set(prefix, guess::kOddStep);
  }
  if (leader_ != 0 && leader_ != step_.optimizers[0]) doubts_.Set(prefix, guess::kTurns);
  leader_ = step_.optimizers.size() > 1 && !noticed_ ? step_.optimizers[0] : 0;
  step_time_.Add(step_time);
  other_calls_.Add(round.calls - round.trained_calls);
  backwards_.Add(round.backwards);
  steps_after_calls_ += round.evaluated_without_loader ? 1 : 0;
  doubts_.Set(prefix, guess::kPauses, odd_ > net_ / kTolerance);
  doubts_.Set(prefix, guess::kBesideEvaluation,
              dropped_ > std::max(net_ / kTolerance, kShortestPause));
  doubts_.Set(prefix, guess::kEvaluationInSteps, steps_ > 3 && steps_after_calls_ > steps_ / 2);
}

// What has had no update is none. The last step of a loader's loop lasts as the others do.
void InferredLoop::EndTraining() {
  Return(/*recorded_gradients=*/false);
  for (Pass& pass : batches_.passes()) Judge(pass, /*for_good=*/true);
  EndAside();
  GiveUpSpare();
  if (training_) {
    const int prefix = TrainingPrefix();
    BookStep();
    if (!away_) Give(prefix, {.step = Fence()}, /*in_next_step=*/false);
    open_.step += Take(at_);
    if (round_.backwards > 0 && account_.ledger().Steps(prefix) == 0) {
      // No update was ever seen, so there is work and time, and no step.
      const Time idle = std::min(open_.step, at_ - active_until_);
      TakeWaits(open_, /*all=*/false);
      Give(prefix, {open_.step - idle, open_.wait}, /*in_next_step=*/false);
      open_ = {.step = idle};
      Counted counted = batches_.trained();
      counted.guesses.push_back(&guess::kNeverUpdated);
      AddWork({prefix, 0, /*inferred=*/true}, counted);
    } else if (fed_ && !noticed_) {
      const Time tail = std::min(open_.step, to_event_.Or(0));
      Give(prefix, {.step = tail}, /*in_next_step=*/false);
      open_.step -= tail;
    }
  }
  TakeWaits(open_, /*all=*/true);
  GiveUp(open_.step + open_.wait + Take(at_) + std::exchange(head_, 0));
  batches_.EndUpdate(event_);
  training_ = away_ = false;
  away_in_ = 0;
  dropping_ = leader_ = 0;
  open_ = {};
  step_ = {};
  round_ = {};
}

}  // namespace steptare::internal
