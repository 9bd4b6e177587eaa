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
  Book([](Ledger& ledger, PieceSink& sink) { ledger.Infer(true, sink); });
}

void InferredLoop::MakeOptimizer() noexcept {
  On([&] {
    has_optimizer_ = true;
    // What comes before the first batch of a new training is none, as a model is being made.
    if (call_ || round_.backwards > 0 || (training_ && round_.calls > 0)) return;
    EndTraining();
  });
}

void InferredLoop::BeginPass(const Pass& pass) noexcept {
  On([&] {
    for (Pass& earlier : batches_.passes()) {
      if (earlier.ended) Judge(earlier, /*for_good=*/true);
    }
    if (aside_ && aside_->prefix == loop_) EndAside();
    batches_.Tidy();
    batches_.Begin(pass);
  });
}

void InferredLoop::BeginFetch(std::int64_t id) noexcept {
  On([&] {
    Pass* const pass = batches_.Find(id);
    round_.first_event = round_.first_event.value_or(at_);
    if (pass != nullptr) {
      Judge(*pass, /*for_good=*/false);
      if (aside_ && aside_->pass == id) EndAsideStep(at_);
      if (pass->role == Pass::Role::kTrains && !aside_) active_until_ = at_;
    }
    if (pass == nullptr && !training_ && !aside_) GiveUp(std::exchange(queue_wait_, 0));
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
    if (pass->role == Pass::Role::kTrains && !aside_) {
      const bool is_between_steps = round_.backwards == 0 && pass->unclaimed.empty();
      if (!is_between_steps || !training_) return;
      Give(TrainingPrefix(), {Fence(), std::exchange(pass->wait, 0)}, /*in_next_step=*/false);
    } else if (aside_ && aside_->pass == id && pass->unclaimed.empty() && pass->fetches > 1) {
      EndAsideStep(dropped ? aside_->until : at_);
      Give(aside_->prefix, {0, std::exchange(pass->wait, 0)}, /*in_next_step=*/false);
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
    const bool goes_on_aside = aside_ &&
                               (aside_->in_step || batches_.Find(aside_->pass) != nullptr) &&
                               !call_->Is(ModelCall::kGradients);
    if (goes_on_aside) return;
    const auto evaluates = [&](const Pass& pass) {
      return !pass.unclaimed.empty() && !pass.ended && pass.role != Pass::Role::kTrains &&
             (pass.role == Pass::Role::kEvaluates || (pass.traits & Pass::kGradientsOff) != 0);
    };
    const bool is_new_function = call_->Is(ModelCall::kMayEvaluate) && steps_ > 0;
    if (is_new_function || std::ranges::any_of(batches_.passes(), evaluates))
      return Suppose(AsidePrefix(Pass::Role::kEvaluates));
    EndAside();
    if (training_ || has_optimizer_ || call_->Is(ModelCall::kGradients)) Suppose(TrainingPrefix());
    MarkDevice(/*in_body=*/true);
  });
  return event_;
}

void InferredLoop::ResizeCall(double samples, std::optional<double> tokens,
                              unsigned guesses) noexcept {
  On([&] {
    if (!call_) return;
    call_->traits &= ~(ModelCall::kAxisGuessed | (tokens ? +ModelCall::kTokensGuessed : 0));
    call_->traits |= guesses;
    const bool is_counted = call_evaluates_ && aside_ && !aside_->counted.from_loader;
    Load& load = is_counted ? aside_->counted.load : call_->load;
    if (is_counted) std::erase(aside_->counted.guesses, &guess::kAxis);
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
    if (call_ || (if_begun && !training_) || (!if_begun && aside_)) return;
    if (aside_ && aside_->pass == 0) EndAsideStep(aside_->until);
    Suppose(TrainingPrefix());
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
    doubts_.Set(TrainingPrefix(), guess);
    doubts_.Publish();
  });
}

void InferredLoop::Pause(bool paused) noexcept {
  if (paused == paused_) return;
  if (paused) Before(Edge::kEnd);
  paused_ = paused;
  Book([&](Ledger& ledger, PieceSink& sink) { ledger.Infer(!paused, sink); });
}

// The program takes over, so all that is undecided is decided now.
void InferredLoop::Before(Edge edge) noexcept {
  On([&] {
    fetching_.reset();
    const int stated = static_cast<int>(account_.ledger().StatedPrefix());
    if (edge == Edge::kEnd ||
        (edge == Edge::kPhase && (!training_ || StatesSteps(TrainingPrefix())))) {
      EndTraining();
      if (edge == Edge::kPhase) Suppose(0);
    } else if (edge == Edge::kStep) {
      EndAside();
      const int prefix = TrainingPrefix();
      stating_steps_.insert(prefix);
      if (!training_) GiveUp(Take(at_));
      if (!training_) GiveUpSpare();
      GiveUp(std::exchange(head_, 0));
      training_ = true;
      Resume(at_);
      Suppose(prefix);
      open_.step += Take(at_);
      TakeWaits(open_, /*all=*/true);
      BookStep();
      Give(prefix, std::exchange(open_, {}), /*in_next_step=*/true);
    } else {
      EndAside();
      Leave(at_);
      TakeWaits(open_, /*all=*/true);
      // The phase may be a step's last part, or come after the last step.
      Give(TrainingPrefix(), std::exchange(open_, {}), /*in_next_step=*/true);
      GiveUp(std::exchange(head_, 0));
      GiveUpSpare();
      if (stated != 0 && !account_.ledger().AdvancesGlobalStep(stated)) last_stated_ = stated;
    }
    for (int prefix : {train_, stated}) {
      const auto samples = [&](bool inferred) {
        return account_.ledger().WorkOf(prefix, WorkKind::kSamples, inferred);
      };
      if (prefix != 0 && edge == Edge::kEnd && samples(false) > 0 && samples(false) < samples(true))
        doubts_.Set(prefix, guess::kMoreThanStated);
    }
    doubts_.Publish();
  });
}

Time InferredLoop::Tick() {
  const Time before = held_;
  Book([&](Ledger& ledger, PieceSink&) { held_ = ledger.ReadUndecided(); });
  return std::max<Time>(held_ - before, 0);
}

Time InferredLoop::Take(Time until) {
  const Time taken = std::max<Time>(until - cursor_, 0);
  cursor_ += taken;
  return taken;
}

void InferredLoop::Give(int prefix, Times times, bool in_next_step) {
  if (times.step + times.wait == 0) return;
  Book([&](Ledger& ledger, PieceSink&) {
    ledger.Decide(prefix, Category::kDataWait, times.wait, in_next_step);
    ledger.Decide(prefix, Category::kStep, times.step, in_next_step);
  });
  held_ -= times.step + times.wait;
}

void InferredLoop::GiveUp(Time time) {
  if (time == 0) return;
  Book([&](Ledger& ledger, PieceSink&) {
    ledger.Decide(ledger.StatedPrefix(), Category::kOther, time, /*in_next_step=*/false);
  });
  held_ -= time;
}

// How long the device still worked on what was queued.
Time InferredLoop::Fence() {
  if (!core_.device || !core_.device->InUse()) return 0;
  core_.Fence();
  return Tick();
}

void InferredLoop::MarkDevice(bool in_body) {
  if (!core_.device || account_.InStep() || std::exchange(in_body_, in_body) == in_body) return;
  if (in_body) return core_.device->BeginBody();
  core_.device->EndBody();
  core_.late_values.Collect(/*wait=*/false);
}

void InferredLoop::Suppose(int prefix) {
  if (account_.prefix() == prefix) return;
  Book([&](Ledger& ledger, PieceSink& sink) { ledger.Suppose(prefix, sink); });
}

int InferredLoop::Prefix(std::string_view name, int& known) {
  if (known == 0) known = account_.PrefixIndex(name);
  return known;
}

int InferredLoop::TrainingPrefix() {
  const auto stated = static_cast<int>(account_.ledger().StatedPrefix());
  return stated != 0 ? stated : Prefix(account_.options().global_step_prefix, train_);
}

// Only inside a phase of training is there more to tell than the program has said.
int InferredLoop::AsidePrefix(Pass::Role role) {
  const auto stated = static_cast<int>(account_.ledger().StatedPrefix());
  if (stated != 0 && (account_.InStep() || !account_.ledger().AdvancesGlobalStep(stated)))
    return stated;
  return role == Pass::Role::kNoModel ? Prefix("loop", loop_) : Prefix("eval", eval_);
}

bool InferredLoop::StatesSteps(int prefix) {
  if (account_.InStep()) stating_steps_.insert(account_.prefix());
  return stating_steps_.contains(prefix);
}

void InferredLoop::AddWork(StepRef step, Counted& counted) {
  const auto prefix = static_cast<int>(step.prefix);
  Book([&](Ledger& ledger, PieceSink&) { ledger.AddTo(step, counted.load.amounts); });
  for (auto& [kind, value] : std::exchange(counted.load, {}).late) {
    core_.late_values.Add(kind, std::make_unique<Shared>(value), step);
  }
  for (const Guess* guess : std::exchange(counted.guesses, {})) {
    const auto is_given = [&](const auto& given) { return Name(given.first) == guess->figure; };
    const bool is_training = !aside_ || prefix != aside_->prefix;
    if (!is_training || std::ranges::none_of(per_step_, is_given)) doubts_.Set(prefix, *guess);
  }
  doubts_.Publish();
}

}  // namespace steptare::internal
