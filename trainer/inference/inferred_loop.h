// Turns what an observer sees of a loop into phases, steps and work: docs/frameworks.md has the
// rules. It belongs to its run, and is for the loop's thread. Any event may come in any order.
//
// Time is decided afterwards. The ledger holds net time as undecided; `at_` counts that outside
// fetches, and `cursor_` is how much of it has been given to a step, or to none.
#pragma once

#include <optional>
#include <set>
#include <span>

#include "trainer/inference/batch_counter.h"
#include "trainer/inference/usual.h"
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
  struct Times {
    Time step = 0;
    Time wait = 0;
  };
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
  // Since the last update.
  struct Round {
    Time began = 0;
    std::optional<Time> first_event;
    std::optional<Time> first_call;
    std::optional<Time> first_trained;
    std::int64_t calls = 0;
    std::int64_t trained_calls = 0;
    std::int64_t backwards = 0;
    // The trained model's calls without gradients, and the samples in the last.
    std::int64_t own_calls = 0;
    double own_samples = 0;
    Time owed = 0;  // Of the usual time until an update is noticed, what this one did not take.
    bool in_closure = false;
    bool interrupted = false;
    bool evaluated_without_loader = false;
  };
  // Up to its latest update, which may not be its last.
  struct Step {
    Times times;
    Counted counted;
    double samples = 0;
    Round first_round;
    std::vector<std::int64_t> optimizers;
    bool booked = false;
  };

  template <typename Body>
  void On(Body body) noexcept;
  template <typename Action>
  void Book(Action action) {
    account_.Infer(action);
  }
  Time Tick();
  Time Take(Time until);
  void Give(int prefix, Times times, bool in_next_step);
  void GiveUp(Time time);
  Time Fence();
  void MarkDevice(bool in_body);
  void Suppose(int prefix);
  int Prefix(std::string_view name, int& known);
  int TrainingPrefix();
  int AsidePrefix(Pass::Role role);
  bool StatesSteps(int prefix);
  void AddWork(StepRef step, Counted& counted);

  // Training (inferred_training.cc).
  void Return(bool recorded_gradients);
  void Backward(std::optional<std::span<const std::int64_t>> reached, bool in_closure);
  void BeginTraining(const BatchCounter::Origin& origin);
  void Resume(Time at);
  void Leave(Time at);
  void GiveUpSpare();
  void TakeWaits(Times& times, bool all);
  void Merge(Counted counted);
  void AddTrainingWork(StepRef step, bool first);
  void BookStep();
  void Weigh(int prefix, Time step_time);
  void EndTraining();

  // Evaluation (inferred_aside.cc).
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
  bool in_body_ = false;
  int train_ = 0;
  int eval_ = 0;
  int loop_ = 0;
  // What the program has stated.
  std::set<int> stating_steps_;
  int last_stated_ = 0;
  int last_backward_in_ = 0;
  std::int64_t stated_step_ = 0;
  std::pair<int, std::int64_t> stated_aside_step_;

  std::int64_t event_ = 0;
  Time held_ = 0;  // What the ledger has as undecided.
  Time at_ = 0;
  Time cursor_ = 0;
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

  bool training_ = false;
  bool away_ = false;
  int away_in_ = 0;
  bool fed_ = false;      // By a loader, so that the first step's start was seen.
  bool noticed_ = false;  // The last update.
  Time head_ = 0;         // Before a first step whose start was not.
  Time allowance_ = 0;    // Of the usual gap between steps, what is left after an evaluation.
  Time spare_ = 0;        // The rest of the gaps beside it.
  Time aside_lead_ = 0;   // The gap between its calls, which its first one had too.
  Times open_;            // Training's, if an update follows.
  Round round_;
  Step step_;
  std::optional<Aside> aside_;

  Usual<Time> to_event_, to_call_, to_trained_, to_notice_, step_time_;
  Usual<std::int64_t> other_calls_, backwards_;
  std::vector<Round> first_rounds_;  // Until it is known what is usual.
  std::int64_t steps_ = 0;
  std::int64_t leader_ = 0;  // The first optimiser of the last step, if it had several.
  std::int64_t steps_after_calls_ = 0;
  Time net_ = 0;
  Time odd_ = 0;      // In steps, and perhaps no training.
  Time dropped_ = 0;  // Between steps, and perhaps training.
  Time dropping_ = 0;
};

// A call into the device may run any code, these events included: those are passed over.
template <typename Body>
void InferredLoop::On(Body body) noexcept {
  if (busy_ || paused_ || account_.finished() || !account_.Own()) return;
  busy_ = true;
  try {
    event_ += 1;
    const Time elapsed = Tick();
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
