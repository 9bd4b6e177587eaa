// The events, and the ledger's side of them.
#include "trainer/inference/inferred_loop.h"

#include <algorithm>
#include <utility>

namespace steptare::internal {
namespace {

// A load is copied, and with it a value that is still on the device.
class Shared final : public LateValue {
 public:
  explicit Shared(std::shared_ptr<LateValue> value) : value_(std::move(value)) {}
  std::optional<double> Read(bool wait) override { return value_->Read(wait); }

 private:
  std::shared_ptr<LateValue> value_;
};

}  // namespace

InferredLoop& InferredLoop::Of(Run& run) {
  RunCore& core = RunCore::Of(run);
  if (core.listener == nullptr) core.listener = std::make_unique<InferredLoop>(core);
  return static_cast<InferredLoop&>(*core.listener);
}

InferredLoop::InferredLoop(RunCore& core) : core_(core), account_(*core.account) {
  timeline_.Book([](Ledger& ledger, PieceSink& sink) { ledger.Infer(true, sink); });
}

void InferredLoop::MakeOptimizer() noexcept {
  On([&] {
    has_optimizer_ = true;
    // What comes before the first batch of a new training is none, as a model is being made.
    if (call_ || training_.round.backwards > 0 || (training_.begun && training_.round.calls > 0))
      return;
    EndTraining();
  });
}

void InferredLoop::BeginPass(const Pass& pass) noexcept {
  On([&] {
    for (Pass& earlier : batches_.passes()) {
      if (earlier.ended) Judge(earlier, /*for_good=*/true);
    }
    if (evaluation_.open && evaluation_.open->prefix == timeline_.loop()) EndAside();
    batches_.Tidy();
    batches_.Begin(pass);
  });
}

void InferredLoop::BeginFetch(std::int64_t id) noexcept {
  On([&] {
    Pass* const pass = batches_.Find(id);
    training_.round.first_event = training_.round.first_event.value_or(at_);
    if (pass != nullptr) {
      Judge(*pass, /*for_good=*/false);
      if (evaluation_.open && evaluation_.open->pass == id) EndAsideStep(at_);
      if (pass->role == Pass::Role::kTrains && !evaluation_.open) active_until_ = at_;
    }
    if (pass == nullptr && !training_.begun && !evaluation_.open)
      timeline_.GiveUp(std::exchange(queue_wait_, 0));
    fetching_ = id;
  });
}

void InferredLoop::EndFetch(std::optional<Load> batch) noexcept {
  On([&] {
    Pass* const pass = batches_.Find(fetching_.value_or(0));
    fetching_.reset();
    if (pass == nullptr || !batch) return;
    pass->last_use = last_use_;
    batches_.Fetched(*pass, {std::move(*batch), at_, event_});
  });
}

void InferredLoop::EndPass(std::int64_t id, bool dropped) noexcept {
  On([&] {
    Pass* const pass = batches_.Find(id);
    if (pass == nullptr || pass->ended) return;
    pass->ended = true;
    pass->dropped = dropped;
    pass->ended_at = dropped ? active_until_ : at_;
    // The collector may drop an iterator at any point.
    if (call_ || fetching_) return;
    Judge(*pass, /*for_good=*/false);
    if (pass->role == Pass::Role::kTrains && !evaluation_.open) {
      const bool is_between_steps = training_.round.backwards == 0 && pass->unclaimed.empty();
      if (!is_between_steps || !training_.begun) return;
      timeline_.Give(timeline_.TrainingPrefix(), {timeline_.Fence(), std::exchange(pass->wait, 0)},
                     /*in_next_step=*/false);
    } else if (evaluation_.open && evaluation_.open->pass == id && pass->unclaimed.empty() &&
               pass->fetches > 1) {
      EndAsideStep(dropped ? evaluation_.open->until : at_);
      timeline_.Give(evaluation_.open->prefix, {0, std::exchange(pass->wait, 0)},
                     /*in_next_step=*/false);
      EndAside();
    }
  });
}

std::int64_t InferredLoop::BeginCall(ModelCall call) noexcept {
  On([&] {
    fetching_.reset();
    call.number = event_;
    call.began = at_;
    call_ = std::move(call);
    call_evaluates_ = Evaluates(*call_);
    if (call_evaluates_) return Evaluate(*call_);
    const bool goes_on_aside =
        evaluation_.open &&
        (evaluation_.open->in_step || batches_.Find(evaluation_.open->pass) != nullptr) &&
        !call_->Is(ModelCall::kGradients);
    if (goes_on_aside) return;
    const auto evaluates = [&](const Pass& pass) {
      return !pass.unclaimed.empty() && !pass.ended && pass.role != Pass::Role::kTrains &&
             (pass.role == Pass::Role::kEvaluates || (pass.traits & Pass::kGradientsOff) != 0);
    };
    const bool is_new_function = call_->Is(ModelCall::kMayEvaluate) && baseline_.steps > 0;
    if (is_new_function || std::ranges::any_of(batches_.passes(), evaluates))
      return timeline_.Suppose(timeline_.AsidePrefix(Pass::Role::kEvaluates));
    EndAside();
    if (training_.begun || has_optimizer_ || call_->Is(ModelCall::kGradients))
      timeline_.Suppose(timeline_.TrainingPrefix());
    timeline_.MarkDevice(/*in_body=*/true);
  });
  return event_;
}

void InferredLoop::ResizeCall(double samples, std::optional<double> tokens,
                              unsigned guesses) noexcept {
  On([&] {
    if (!call_) return;
    call_->traits &= ~(ModelCall::kAxisGuessed | (tokens ? +ModelCall::kTokensGuessed : 0));
    call_->traits |= guesses;
    const bool is_counted =
        call_evaluates_ && evaluation_.open && !evaluation_.open->counted.from_loader;
    Load& load = is_counted ? evaluation_.open->counted.load : call_->load;
    if (is_counted) std::erase(evaluation_.open->counted.guesses, &guess::kAxis);
    if (load.samples() != samples && !tokens) call_->other_axis = load.samples();
    load[WorkKind::kSamples] = samples;
    if (tokens) load[WorkKind::kTokens] = *tokens;
  });
}

void InferredLoop::EndCall(bool recorded_gradients) noexcept {
  On([&] { Return(recorded_gradients); });
}

void InferredLoop::BeginBackward(std::optional<std::span<const std::int64_t>> reached,
                                 bool in_closure) noexcept {
  On([&] { Backward(reached, in_closure); });
}

void InferredLoop::EndBackward() noexcept {
  On([&] { active_until_ = at_; });
}

void InferredLoop::ExpectTraining(bool if_begun) noexcept {
  On([&] {
    if (call_ || (if_begun && !training_.begun) || (!if_begun && evaluation_.open)) return;
    if (evaluation_.open && evaluation_.open->pass == 0) EndAsideStep(evaluation_.open->until);
    timeline_.Suppose(timeline_.TrainingPrefix());
  });
}

void InferredLoop::RecordLoss(double value, std::unique_ptr<LateValue> late) noexcept {
  if (busy_ || paused_ || !account_.IsOwner()) return;
  const StepRef step{.prefix = account_.prefix(), .inferred = true};
  if (late == nullptr) return account_.Record("loss", value, step);
  core_.late_values.Add("loss", std::move(late), step);
}

void InferredLoop::Doubt(const Guess& guess) noexcept {
  On([&] {
    doubts_.Set(timeline_.TrainingPrefix(), guess);
    doubts_.Publish();
  });
}

void InferredLoop::Pause(bool paused) noexcept {
  if (paused == paused_) return;
  if (paused) Before(Edge::kEnd);
  paused_ = paused;
  timeline_.Book([&](Ledger& ledger, PieceSink& sink) { ledger.Infer(!paused, sink); });
}

// The program takes over, so all that is undecided is decided now.
void InferredLoop::Before(Edge edge) noexcept {
  On([&] {
    fetching_.reset();
    const int stated = static_cast<int>(account_.ledger().StatedPrefix());
    if (edge == Edge::kEnd ||
        (edge == Edge::kPhase &&
         (!training_.begun || timeline_.StatesSteps(timeline_.TrainingPrefix())))) {
      EndTraining();
      if (edge == Edge::kPhase) timeline_.Suppose(0);
    } else if (edge == Edge::kStep) {
      EndAside();
      const int prefix = timeline_.TrainingPrefix();
      timeline_.NoteStatedSteps(prefix);
      if (!training_.begun) timeline_.GiveUp(timeline_.Take(at_));
      if (!training_.begun) GiveUpGaps();
      timeline_.GiveUp(std::exchange(training_.before_first_step, 0));
      training_.begun = true;
      Resume(at_);
      timeline_.Suppose(prefix);
      training_.open.step += timeline_.Take(at_);
      TakeWaits(training_.open, /*all=*/true);
      BookStep();
      timeline_.Give(prefix, std::exchange(training_.open, {}), /*in_next_step=*/true);
    } else {
      EndAside();
      Leave(at_);
      TakeWaits(training_.open, /*all=*/true);
      // The phase may be a step's last part, or come after the last step.
      timeline_.Give(timeline_.TrainingPrefix(), std::exchange(training_.open, {}),
                     /*in_next_step=*/true);
      timeline_.GiveUp(std::exchange(training_.before_first_step, 0));
      GiveUpGaps();
      if (stated != 0 && !account_.ledger().AdvancesGlobalStep(stated)) stated_.last_phase = stated;
    }
    for (int prefix : {timeline_.train(), stated}) {
      const auto samples = [&](bool inferred) {
        return account_.ledger().WorkOf(prefix, WorkKind::kSamples, inferred);
      };
      if (prefix != 0 && edge == Edge::kEnd && samples(false) > 0 && samples(false) < samples(true))
        doubts_.Set(prefix, guess::kMoreThanStated);
    }
    doubts_.Publish();
  });
}

void InferredLoop::AddWork(StepRef step, Counted& counted) {
  const auto prefix = static_cast<int>(step.prefix);
  timeline_.Book([&](Ledger& ledger, PieceSink&) { ledger.AddTo(step, counted.load.amounts); });
  for (auto& [kind, value] : std::exchange(counted.load, {}).late) {
    core_.late_values.Add(kind, std::make_unique<Shared>(value), step);
  }
  for (const Guess* guess : std::exchange(counted.guesses, {})) {
    const auto is_given = [&](const auto& given) { return Name(given.first) == guess->figure; };
    const bool is_training = !evaluation_.open || prefix != evaluation_.open->prefix;
    if (!is_training || std::ranges::none_of(per_step_, is_given)) doubts_.Set(prefix, *guess);
  }
  doubts_.Publish();
}

}  // namespace steptare::internal
