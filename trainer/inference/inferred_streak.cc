// A streak of steps that are each like the last: a fetch or none, a call, a backward and an update.
// Such a step is booked with the last one's work, and the rules see nothing of it. Anything else
// that happens first gives the rules the events of the step so far.
#include <utility>

#include "trainer/inference/inferred_loop.h"

namespace steptare::internal {
namespace {

constexpr std::int64_t kStepsBeforeStreaks = 8;
// The rules see the step after these, and so keep learning what is usual.
constexpr int kLongestStreak = 63;

}  // namespace

// After a step that the rules have booked.
void InferredLoop::BeginStreak(const Update& update, const Step& step, const Load& work) {
  const Round& round = step.first_round;
  const Pass* const pass = batches_.Find(streak_.pass);
  const bool has_its_batch = round.fetches == 1 && step.counted.from_loader && pass != nullptr &&
                             !pass->ended && pass->unclaimed.empty() && pass->fetches > 1;
  const bool is_plain =
      round.calls == 1 && round.trained_calls == 1 && round.backwards == 1 && !round.interrupted &&
      !round.in_closure && (round.fetches == 0 ? !step.counted.from_loader : has_its_batch) &&
      !step.counted.same_batch && step.count == 1 && update.optimizers == 1 && !update.noticed;
  if (!is_plain || baseline_.steps < kStepsBeforeStreaks || !purposes_.IsIdle() ||
      !held_.times.empty() || timeline_.StatesSteps(timeline_.TrainingPrefix()))
    return;
  if (round.fetches == 0) streak_.pass = 0;
  streak_.optimizer = update.optimizer;
  streak_.work = work.amounts;
  for (const auto& [kind, amount] : common_.per_step)
    streak_.work[static_cast<std::size_t>(kind)] = amount;
  streak_.steps_left = kLongestStreak;
  streak_.stage = Stage::kBetween;
}

bool InferredLoop::IsAt(Stage stage) const {
  return streak_.stage == stage && !busy_ && !common_.paused &&
         common_.pool.timelines.size() == 1 && account_.IsOwner();
}

bool InferredLoop::UsualFetch(std::int64_t pass) noexcept {
  if (pass != streak_.pass || !IsAt(Stage::kBetween)) return false;
  streak_.before_fetch = timeline_.Tick();
  streak_.stage = Stage::kFetching;
  account_.SetFetching(true);
  return true;
}

bool InferredLoop::UsualBatch(double samples) noexcept {
  if (samples != streak_.batch || !IsAt(Stage::kFetching)) return false;
  streak_.wait = timeline_.Tick();
  streak_.stage = Stage::kFetched;
  account_.SetFetching(false);
  return true;
}

std::int64_t InferredLoop::UsualCall(std::int64_t model, unsigned traits, double samples,
                                     double tokens, const InputSource& input) noexcept {
  const ModelCall& last = streak_.call;
  if (!IsAt(streak_.pass != 0 ? Stage::kFetched : Stage::kBetween) || model != last.model ||
      traits != last.traits || samples != last.load.samples() || tokens != last.load.tokens())
    return 0;
  streak_.before_call = timeline_.Tick();
  streak_.input = &input;
  streak_.stage = Stage::kCalled;
  const std::int64_t number = event_ + (streak_.pass != 0 ? 3 : 1);
  if (core_.device && core_.device->InUse()) [[unlikely]]
    timeline_.MarkDevice(/*in_body=*/true);
  return number;
}

bool InferredLoop::UsualReturn() noexcept {
  return IsAt(Stage::kCalled) && (streak_.stage = Stage::kReturned, true);
}

bool InferredLoop::UsualBackward() noexcept {
  return IsAt(Stage::kReturned) && (streak_.stage = Stage::kBackward, true);
}

bool InferredLoop::UsualUpdate(std::int64_t optimizer) noexcept {
  const Time lead = streak_.before_fetch + streak_.before_call;
  if (optimizer != streak_.optimizer || !IsAt(Stage::kBackward) || lead > kShortestPause)
    return false;
  baseline_.Add(timeline_.BookUnseenStep({lead, streak_.wait}, streak_.work), 0);
  baseline_.steps += 1;
  streak_.before_fetch = streak_.before_call = streak_.wait = 0;
  streak_.stage = --streak_.steps_left > 0 ? Stage::kBetween : Stage::kOff;
  timeline_.MarkDevice(/*in_body=*/false);
  return true;
}

void InferredLoop::EndStreak() noexcept {
  const Stage stage = std::exchange(streak_.stage, Stage::kOff);
  const Time before_fetch = std::exchange(streak_.before_fetch, 0);
  const Time wait = std::exchange(streak_.wait, 0);
  const Time before_call = std::exchange(streak_.before_call, 0);
  if (streak_.pass != 0 && stage >= Stage::kFetching) {
    given_time_ = before_fetch;
    BeginFetch(streak_.pass);
  }
  if (streak_.pass != 0 && stage >= Stage::kFetched) {
    given_time_ = wait;
    EndFetch(Load{{streak_.batch}});
  }
  if (stage >= Stage::kCalled) {
    ModelCall call = streak_.call;
    call.input = streak_.input != nullptr ? (*streak_.input)() : 0;
    given_time_ = before_call;
    BeginCall(std::move(call));
  }
  // When these came is not known. All the time since is taken to be theirs.
  if (stage >= Stage::kReturned) EndCall(/*recorded_gradients=*/true);
  if (stage >= Stage::kBackward) BeginBackward(std::nullopt, /*in_closure=*/false);
  given_time_.reset();
}

}  // namespace steptare::internal
