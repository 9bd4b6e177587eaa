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

void InferredLoop::MakeOptimizer() noexcept {
  On([&] {
    common_.has_optimizer = true;
    // What comes before the first batch of a new training is none, as a model is being made.
    if (call_ || training_.round.backwards > 0 || (training_.begun && training_.round.calls > 0))
      return;
    EndTraining();
  });
}

void InferredLoop::MakeLoader() noexcept { held_.loader_was_made = purposes_.MostCalls() > 0; }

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
    fetching_ = streak_.pass = id;
    training_.round.fetches += 1;
  });
}

void InferredLoop::EndFetch(std::optional<Load> batch) noexcept {
  On([&] {
    Pass* const pass = batches_.Find(fetching_.value_or(0));
    fetching_.reset();
    if (pass == nullptr || !batch) return;
    pass->last_use = last_use_;
    const bool has_only_samples =
        batch->amounts == Amounts{batch->samples()} && batch->late.empty();
    streak_.batch = has_only_samples ? batch->samples() : -1;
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
      BookAside({evaluation_.open->prefix, {0, std::exchange(pass->wait, 0)}});
      EndAside();
    }
  });
}

void InferredLoop::SkipBatches(std::int64_t id, std::size_t count) noexcept {
  On([&] {
    Pass* const pass = batches_.Find(id);
    if (pass == nullptr || count >= pass->unclaimed.size()) return;
    const auto all = static_cast<Time>(pass->unclaimed.size());
    const Time waited = pass->wait / all * static_cast<Time>(count);
    const Time began = pass->unclaimed.front().at;
    pass->unclaimed.erase(pass->unclaimed.begin(), pass->unclaimed.begin() + std::ptrdiff_t(count));
    pass->wait -= waited;
    timeline_.GiveUp(timeline_.Take(began));
    timeline_.Prepare(waited + timeline_.Take(pass->unclaimed.front().at));
  });
}

std::int64_t InferredLoop::BeginCall(ModelCall call) noexcept {
  On([&] {
    fetching_.reset();
    call.number = event_;
    call.began = at_;
    if (capture_ != nullptr) return void(capture_->emplace_back(std::move(call)));
    call_evaluates_ = Evaluates(call);
    if (call_evaluates_) {
      Evaluate(call);
    } else if (call.Is(ModelCall::kGradients)) {
      purposes_.SeeTrained(call);
    } else {
      Follow(call);
    }
    call.rows = {};
    if (call.load.late.empty()) streak_.call = call;
    if (!call.load.late.empty() || call.load.Has(WorkKind::kPaddedTokens)) streak_.call = {};
    call_ = std::move(call);
    if (call_evaluates_) return;
    const bool goes_on_aside =
        evaluation_.open &&
        (evaluation_.open->in_step || batches_.Find(evaluation_.open->pass) != nullptr) &&
        !call_->Is(ModelCall::kGradients);
    if (goes_on_aside) return;
    const auto evaluates = [&](const Pass& pass) {
      return !pass.unclaimed.empty() && !pass.ended && pass.role != Pass::Role::kTrains &&
             (pass.role == Pass::Role::kEvaluates || (pass.traits & Pass::kGradientsOff) != 0);
    };
    if (std::ranges::any_of(batches_.passes(), evaluates))
      return timeline_.Suppose(timeline_.AsidePrefix(Pass::Role::kEvaluates));
    EndAside();
    if (training_.begun || common_.has_optimizer || call_->Is(ModelCall::kGradients))
      timeline_.Suppose(timeline_.TrainingPrefix());
    timeline_.MarkDevice(/*in_body=*/true);
  });
  return event_;
}

void InferredLoop::ResizeCall(double samples) noexcept {
  On([&] {
    if (!call_) return;
    call_->traits &= ~ModelCall::kAxisGuessed;
    const bool is_counted =
        call_evaluates_ && evaluation_.open && !evaluation_.open->counted.from_loader;
    Load& load = is_counted ? evaluation_.open->counted.load : call_->load;
    if (is_counted) std::erase(evaluation_.open->counted.guesses, &guess::kAxis);
    if (load.samples() != samples) call_->other_axis = load.samples();
    load[WorkKind::kSamples] = samples;
  });
}

void InferredLoop::EndCall(bool recorded_gradients) noexcept {
  On([&] {
    if (capture_ == nullptr) return Return(recorded_gradients);
    auto* call = capture_->empty() ? nullptr : std::get_if<ModelCall>(&capture_->back());
    if (call != nullptr && !recorded_gradients) call->traits &= ~ModelCall::kGradients;
  });
}

void InferredLoop::BeginBackward(std::optional<std::span<const std::int64_t>> reached,
                                 bool in_closure) noexcept {
  On([&] {
    if (capture_ == nullptr) return Backward(reached, in_closure);
    capture_->emplace_back(std::monostate());
  });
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

bool InferredLoop::ExpectAside(bool evaluation) noexcept {
  On([&] {
    if (call_ || evaluation_.open) return;
    timeline_.Suppose(evaluation ? timeline_.AsidePrefix(Pass::Role::kEvaluates) : 0);
  });
  return !evaluation_.open;
}

void InferredLoop::RecordLoss(double value, std::unique_ptr<LateValue> late) noexcept {
  if (busy_ || common_.paused || capture_ != nullptr || !account_.IsOwner()) return;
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
      if (!training_.begun) GiveUpHolding();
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
      GiveUpHolding();
      Leave(at_);
      TakeWaits(training_.open, /*all=*/true);
      // The phase may be a step's last part, or come after the last step.
      timeline_.Give(timeline_.TrainingPrefix(), std::exchange(training_.open, {}),
                     /*in_next_step=*/true);
      timeline_.GiveUp(std::exchange(training_.before_first_step, 0));
      GiveUpGaps();
      if (stated != 0 && !account_.ledger().AdvancesGlobalStep(stated)) stated_.last_phase = stated;
    }
    if (common_.lost_an_update) doubts_.Set(timeline_.TrainingPrefix(), guess::kOtherThreads);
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

void InferredLoop::AddWork(StepRef step, Counted& counted, bool is_training) {
  const auto prefix = static_cast<int>(step.prefix);
  account_.Infer([&](Ledger& ledger, PieceSink&) { ledger.AddTo(step, counted.load.amounts); });
  for (auto& [kind, value] : std::exchange(counted.load, {}).late) {
    core_.late_values.Add(kind, std::make_unique<Shared>(value), step);
  }
  for (const Guess* guess : std::exchange(counted.guesses, {})) {
    const auto is_given = [&](const auto& given) { return Name(given.first) == guess->figure; };
    if (!is_training || std::ranges::none_of(common_.per_step, is_given))
      doubts_.Set(prefix, *guess);
  }
  doubts_.Publish();
}

}  // namespace steptare::internal
