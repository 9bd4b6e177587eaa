// Turns what an observer sees of a loop into phases, steps and work: docs/frameworks.md has the
// rules. It belongs to its run, and is for the loop's thread. Any event may come in any order.
//
//   idle --backward--> training --evaluating call, or a phase--> paused
//    ^                  |  ^  ^                                    |
//    |                  |  |  '----training call or backward-------|
//    |                  '--' update: a step is booked              |
//    '---- a new optimiser or the run's end, from either ----------'
//
// An evaluation may be open while it is idle or paused. Time is decided afterwards: see Timeline.
#pragma once

#include <optional>
#include <span>

#include "trainer/inference/baseline.h"
#include "trainer/inference/batch_counter.h"
#include "trainer/inference/timeline.h"
#include "trainer/run_core.h"

namespace steptare::internal {

struct Update {
  std::int64_t optimizer = 0;
  int optimizers = 1;  // That exist: once each has updated, the step is whole.
  // It was not seen but noticed afterwards, and was still at work `ago` before that.
  bool noticed = false;
  std::optional<Duration> ago;
  bool guessed = false;
};

class InferredLoop final : public EdgeListener {
 public:
  // The run's own, made at the first call.
  static InferredLoop& Of(Run& run);
  explicit InferredLoop(RunCore& core);

  // Events (inferred_loop.cc).
  void MakeOptimizer() noexcept;
  void BeginPass(const Pass& pass) noexcept;
  // Pass zero is a wait for batches that another thread fetches.
  void BeginFetch(std::int64_t pass) noexcept;
  void EndFetch(std::optional<Load> batch) noexcept;
  void EndPass(std::int64_t pass, bool dropped) noexcept;
  // Gives the number by which a backward names the call.
  std::int64_t BeginCall(ModelCall call) noexcept;
  // What its input held has shown only now. Without `tokens`, they and their guess stay.
  void ResizeCall(double samples, std::optional<double> tokens, unsigned guesses) noexcept;
  void EndCall(bool recorded_gradients) noexcept;
  void BeginBackward(std::optional<std::span<const std::int64_t>> reached,
                     bool in_closure) noexcept;
  void EndBackward() noexcept;
  void EndUpdate(const Update& update) noexcept;
  // Tare, work and scalars that follow are training's. With `if_begun`, only if there is any.
  void ExpectTraining(bool if_begun) noexcept;
  void RecordLoss(double value, std::unique_ptr<LateValue> late) noexcept;
  void Doubt(const Guess& guess) noexcept;
  // While a framework drives the loop, nothing is inferred.
  void Pause(bool paused) noexcept;
  void Before(Edge edge) noexcept override;

  // Takes the place of the count of that kind in each training step.
  void SetPerStep(WorkKind kind, double amount) { per_step_[kind] = amount; }

 private:
  // An evaluation, or a pass that no model sees.
  struct Aside {
    int prefix = 0;
    std::int64_t pass = 0;
    bool in_step = false;
    Counted counted;
    Time until = 0;               // The end of its last call.
    std::optional<Time> left_at;  // The start of a later call, which may be training's.
    Time step_time = 0;           // Of the step before.
    double length = 0;            // Its tokens for each sample.
  };
  // Up to its latest update, which may not be its last.
  struct Step {
    StepTimes times;
    Counted counted;
    double samples = 0;
    Round first_round;
    std::vector<std::int64_t> optimizers;
    bool booked = false;
  };

  template <typename Body>
  void On(Body body) noexcept;
  void AddWork(StepRef step, Counted& counted);

  // Training (inferred_training.cc).
  void Return(bool recorded_gradients);
  void Backward(std::optional<std::span<const std::int64_t>> reached, bool in_closure);
  void BeginTraining(const BatchCounter::Origin& origin);
  void Resume(Time at);
  void Leave(Time at);
  void GiveUpGaps();
  void TakeWaits(StepTimes& times, bool all);
  void Merge(Counted counted);
  void AddTrainingWork(StepRef step, bool first);
  void BookStep();
  void Weigh(int prefix, Time step_time);
  void EndTraining();

  // Evaluation (inferred_evaluation.cc).
  bool Evaluates(const ModelCall& call) const;
  void Evaluate(const ModelCall& call);
  void Judge(Pass& pass, bool for_good);
  Pass::Role RoleOf(const Pass& pass, bool for_good) const;
  void BeginAsideStep(int prefix, Pass* pass, Time at, Counted counted);
  void EndAsideStep(Time at);
  void EndAside();

  RunCore& core_;
  Account& account_;
  BatchCounter batches_;
  Doubts doubts_{account_};
  std::map<WorkKind, double> per_step_;
  bool busy_ = false;
  bool paused_ = false;
  Timeline timeline_{core_};
  Baseline baseline_;

  // What the program has stated: a phase, the prefix of its last backward, and its steps.
  struct Stated {
    int last_phase = 0;
    int backward_in = 0;
    std::int64_t step = 0;
    std::pair<int, std::int64_t> aside_step;
  } stated_;

  // Events are numbered, and `at_` is the undecided time so far, outside fetches.
  std::int64_t event_ = 0;
  Time at_ = 0;
  Time active_until_ = 0;  // The end of the last call, backward, update or training fetch.
  std::optional<std::int64_t> fetching_;
  Time queue_wait_ = 0;
  std::optional<ModelCall> call_;
  bool call_evaluates_ = false;
  std::int64_t last_use_ = 0;  // The event of the last call or backward.
  std::int64_t last_backward_ = 0;
  std::int64_t last_call_ = 0;  // Of those that are not known to evaluate.
  unsigned last_call_traits_ = 0;
  bool has_optimizer_ = false;

  struct Training {
    bool begun = false;
    bool paused = false;         // For an evaluation, or a phase of the program's.
    bool fed_by_loader = false;  // So that the first step's start was seen.
    bool update_was_noticed = false;
    Time before_first_step = 0;  // If its start was not seen.
    StepTimes open;              // Training's, if an update follows.
    Round round;
    Step step;
    std::int64_t first_optimizer = 0;  // Of the last step, if it had several.
    Time dropped = 0;                  // Since the last step.
  } training_;

  struct Evaluation {
    std::optional<Aside> open;
    int prefix = 0;          // Of the latest, until training has resumed.
    Time usual_gap = 0;      // Between two steps: what of it training may still have.
    Time gaps_beside = 0;    // The rest of the time before and after it.
    Time between_calls = 0;  // Its first call had such a gap too.
  } evaluation_;
};

// A call into the device may run any code, these events included: those are passed over.
template <typename Body>
void InferredLoop::On(Body body) noexcept {
  if (busy_ || paused_ || account_.finished() || !account_.Own()) return;
  busy_ = true;
  try {
    event_ += 1;
    const Time elapsed = timeline_.Tick();
    Pass* const pass = fetching_ ? batches_.Find(*fetching_) : nullptr;
    (pass != nullptr ? pass->wait : fetching_ ? queue_wait_ : at_) += elapsed;
    body();
    account_.SetFetching(fetching_.has_value());
  } catch (const std::bad_alloc&) {
    account_.Count(ErrorKind::kLimit);
  }
  busy_ = false;
}

}  // namespace steptare::internal
