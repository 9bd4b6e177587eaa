// Turns what an observer sees of a loop into phases, steps and work: docs/rules.md has the
// rules. It follows one thread of its run. Any event may come in any order.
//
//   idle --backward--> training --evaluating call, or a phase--> paused
//    ^                  |  ^  ^                                    |
//    |                  |  |  '----training call or backward-------|
//    |                  '--' update: a step is booked              |
//    '---- a new optimiser or the run's end, from either ----------'
//
// An evaluation may be open while it is idle or paused. Time is decided afterwards: see Timeline.
// That of calls whose purpose is still open is held, and then becomes evaluation or training.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <variant>

#include "trainer/inference/baseline.h"
#include "trainer/inference/batch_counter.h"
#include "trainer/inference/purposes.h"
#include "trainer/inference/timeline.h"
#include "trainer/run_core.h"

namespace steptare::internal {

class InferredLoop {
 public:
  using Edge = EdgeListener::Edge;
  // What a graph's capture held: calls, backward passes and updates.
  using Captured = std::variant<ModelCall, std::monostate, Update>;
  using Graph = std::vector<Captured>;
  // What the loops of a run's threads share.
  struct Common {
    Doubts doubts;
    Timeline::Pool pool;
    std::map<WorkKind, double> per_step;
    std::map<std::int64_t, std::shared_ptr<Graph>> graphs;
    bool paused = false;
    bool has_optimizer = false;
    bool lost_an_update = false;  // Of a thread, while another was in a step of its own making.
  };

  InferredLoop(RunCore& core, Common& common) : core_(core), common_(common) {}

  // Events (inferred_loop.cc).
  void MakeOptimizer() noexcept;
  void MakeLoader() noexcept;
  void BeginPass(const Pass& pass) noexcept;
  // Pass zero is a wait for batches that another thread fetches.
  void BeginFetch(std::int64_t pass) noexcept;
  void EndFetch(std::optional<Load> batch) noexcept;
  void EndPass(std::int64_t pass, bool dropped) noexcept;
  // Its oldest batches were dropped unused, as on a resume.
  void SkipBatches(std::int64_t pass, std::size_t count) noexcept;
  // Gives the number by which a backward names the call.
  std::int64_t BeginCall(ModelCall call) noexcept;
  // Which axis of its input held the samples has shown only now.
  void ResizeCall(double samples) noexcept;
  void EndCall(bool recorded_gradients) noexcept;
  void BeginBackward(std::optional<std::span<const std::int64_t>> reached,
                     bool in_closure) noexcept;
  void EndBackward() noexcept;
  void EndUpdate(const Update& update) noexcept;
  // Tare, work and scalars that follow are training's. With `if_begun`, only if there is any.
  void ExpectTraining(bool if_begun) noexcept;
  // Tare that follows is an evaluation's, or of no prefix. False if an open evaluation keeps it.
  bool ExpectAside(bool evaluation) noexcept;
  void RecordLoss(double value, std::unique_ptr<LateValue> late) noexcept;
  void Doubt(const Guess& guess) noexcept;
  void Before(Edge edge) noexcept;

  // Each takes the place of an event, if that goes on with a streak (inferred_streak.cc). UsualCall
  // gives the call's number, or zero. Its input is asked for only if the streak ends in this step.
  using InputSource = std::function<std::int64_t()>;
  bool UsualFetch(std::int64_t pass) noexcept;
  bool UsualBatch(double samples) noexcept;
  std::int64_t UsualCall(std::int64_t model, unsigned traits, double samples, double tokens,
                         const InputSource& input) noexcept;
  // Before a source is destroyed: the streak may last longer.
  void Forget(const InputSource& input) noexcept {
    if (streak_.input == &input) streak_.input = nullptr;
  }
  bool UsualReturn() noexcept;
  bool UsualBackward() noexcept;
  bool UsualUpdate(std::int64_t optimizer) noexcept;

  // Graphs (inferred_graphs.cc).
  void BeginCapture(std::int64_t graph) noexcept;
  void EndCapture() noexcept { capture_ = nullptr; }
  void BeginReplay(std::int64_t graph) noexcept;
  void EndReplay() noexcept;

  // Whether another thread is training just now.
  bool HasCompany() const { return timeline_.HasCompany(); }
  // Whether a model has been called with gradients, or trained.
  bool IsUnderWay() const { return training_.begun || training_.round.calls > 0 || call_; }

 private:
  static constexpr Time kUnknown = INT64_MAX / 4;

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
    std::int64_t count = 1;
    bool booked = false;
  };
  // Time of an evaluation and, with `counted`, the end of one of its steps.
  struct AsideTime {
    int prefix = 0;
    StepTimes times;
    bool in_next_step = false;
    std::optional<Counted> counted;
    // While it is held.
    std::int64_t site = 0;
    bool is_in_training = false;
    bool is_followed = false;  // By a backward.
  };

  template <typename Body>
  void On(Body body) noexcept;
  void AddWork(StepRef step, Counted& counted, bool is_training = false);
  void Replay(const Captured& event) noexcept;

  enum class Stage { kOff, kBetween, kFetching, kFetched, kCalled, kReturned, kBackward };
  void BeginStreak(const Update& update, const Step& step, const Load& work);
  bool IsAt(Stage stage) const;
  void EndStreak() noexcept;

  // Training (inferred_training.cc).
  void Return(bool recorded_gradients);
  void Backward(std::optional<std::span<const std::int64_t>> reached, bool in_closure);
  void BeginTraining(const BatchCounter::Origin& origin, bool rolled_out);
  void Resume(Time at);
  void Leave(Time at);
  void GiveUpGaps();
  void TakeWaits(StepTimes& times, bool all);
  // With the one that has had an update, and may have more.
  std::int64_t StepsSoFar() const {
    const bool has_begun = !training_.step.booked && !training_.step.optimizers.empty();
    return baseline_.steps + (has_begun ? 1 : 0);
  }
  bool IsEmpty(const Update& update);
  void Merge(Counted counted);
  void AddTrainingWork(StepRef step, bool first, std::int64_t shares = 1);
  void BookStep();
  void Weigh(int prefix, Time step_time);
  void EndTraining();

  // Evaluation (inferred_evaluation.cc).
  bool InStatedEvaluation() const;
  // Whether the open evaluation is at a batch of a pass that evaluates and has not ended.
  bool HasBatchToEvaluate();
  bool Evaluates(const ModelCall& call);
  void Evaluate(const ModelCall& call);
  void Follow(const ModelCall& call);
  void Judge(Pass& pass, bool for_good);
  Pass::Role RoleOf(const Pass& pass, bool for_good) const;
  void BeginAsideStep(int prefix, Pass* pass, Time at, Counted counted, bool held = false);
  void EndAsideStep(Time at);
  void EndAside();

  // Calls whose purpose is open (inferred_held.cc).
  bool Holds(const ModelCall& call, const Pass* pass);
  void BookAside(AsideTime time);
  bool JudgeHeld(const BatchCounter::Origin& origin);
  bool Feeds(const AsideTime& time) const;
  void Settle();
  void Release(const std::function<bool(const AsideTime&)>& is_chosen);
  void GiveUpHolding();

  RunCore& core_;
  Common& common_;
  Account& account_ = *core_.account;
  Doubts& doubts_ = common_.doubts;
  BatchCounter batches_;
  bool busy_ = false;
  Timeline timeline_{core_, common_.pool};
  Baseline baseline_;
  Purposes purposes_;
  std::shared_ptr<Graph> capture_;
  std::shared_ptr<const Graph> replay_;
  std::int64_t replays_ = 0;

  struct Streak {
    Stage stage = Stage::kOff;
    int steps_left = 0;
    Time before_fetch = 0;
    Time wait = 0;
    Time before_call = 0;
    const InputSource* input = nullptr;
    // Of the last step that the rules saw.
    std::int64_t pass = 0;
    double batch = 0;
    std::int64_t optimizer = 0;
    Amounts work{};
    ModelCall call;
  } streak_;
  std::optional<Time> given_time_;  // Since the last event, for one that is told late.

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
  std::int64_t last_feeding_call_ = 0;
  std::int64_t last_trained_input_ = 0;
  Time last_step_time_ = 0;

  struct Training {
    bool begun = false;
    bool paused = false;         // For an evaluation, or a phase of the program's.
    bool fed_by_loader = false;  // So that the first step's start was seen.
    bool update_was_noticed = false;
    Time before_first_step = 0;  // If its start was not seen.
    StepTimes look;              // From a fetch that may be the only one to the first call.
    StepTimes open;              // Training's, if an update follows.
    Round round;
    Step step;
    std::int64_t first_optimizer = 0;  // Of the last step, if it had several.
    Time dropped = 0;                  // Since the last step.
    std::vector<std::int64_t> optimizers;
    // An update that was not taken for a step of its own, which the next may show to have been one.
    std::int64_t passed_over = 0;
    Load passed_over_load;
    bool passed_over_joined = false;  // It was part of a step. Else it had nothing to apply.
    bool follows_unseen_work = false;
  } training_;

  struct Evaluation {
    std::optional<Aside> open;
    int prefix = 0;               // Of the latest, until training has resumed.
    Time usual_gap = 0;           // Between two steps: what of it training may still have.
    Time gaps_beside = 0;         // The rest of the time before and after it.
    Time between_calls = 0;       // Its first call had such a gap too.
    std::int64_t site = 0;        // Of its latest step.
    bool is_alone = false;        // It has gone on for long with no sign of training.
    std::int64_t validation = 0;  // The latest pass that has shown itself to be one.
  } evaluation_;

  struct Held {
    bool is_on = false;  // For the latest evaluation.
    std::vector<AsideTime> times;
    Time since = 0;
    Time gaps = 0;
    Time before_training = 0;
    Time between_calls = 0;
    std::int64_t pass = 0;  // That gave the latest batch.
    std::int64_t site = 0;  // That took it.
    std::int64_t batches = 0;
    bool loader_was_made = false;  // Since they began.
  } held_;
};

// A call into the device may run any code, these events included: those are passed over.
template <typename Body>
void InferredLoop::On(Body body) noexcept {
  if (busy_ || common_.paused || account_.finished()) return;
  if (!account_.Own()) return;
  if (streak_.stage != Stage::kOff) EndStreak();
  busy_ = true;
  try {
    event_ += 1;
    const Time elapsed = given_time_ ? *std::exchange(given_time_, std::nullopt) : timeline_.Tick();
    Pass* const pass = fetching_ ? batches_.Find(*fetching_) : nullptr;
    (pass != nullptr ? pass->wait : fetching_ ? queue_wait_ : at_) += elapsed;
    body();
    const bool in_step = call_ || training_.round.calls + training_.round.backwards > 0;
    const bool trains = !evaluation_.open && (in_step || (training_.begun && !training_.paused));
    timeline_.Claim(!trains                           ? -1
                    : in_step && last_step_time_ == 0 ? kUnknown
                                                      : 2 * last_step_time_);
    account_.SetFetching(fetching_.has_value());
  } catch (const std::bad_alloc&) {
    account_.Count(ErrorKind::kLimit);
  }
  busy_ = false;
}

}  // namespace steptare::internal
