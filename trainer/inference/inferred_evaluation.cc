// What runs beside training: evaluation, and a pass over a loader that no model is trained on.
#include <algorithm>
#include <utility>

#include "trainer/inference/inferred_loop.h"

namespace steptare::internal {
namespace {

// More batches than any loop reads ahead.
constexpr std::size_t kNoModelAfter = 64;
// Two calls that are further apart than this, and than twenty batches, are two evaluations.
constexpr Time kLongestGap = Duration(std::chrono::seconds(1)).count();

}  // namespace

// In a phase that the program has named, and that does not train, the mode does not matter.
bool InferredLoop::InStatedEvaluation() const {
  const std::int64_t stated = account_.ledger().StatedPrefix();
  return stated != 0 && stated != stated_.backward_in &&
         !account_.ledger().AdvancesGlobalStep(stated);
}

// True also of a call whose purpose is open, if it stands where an evaluation could.
bool InferredLoop::Evaluates(const ModelCall& call) {
  if (call.Is(ModelCall::kGradients)) return false;
  if (InStatedEvaluation()) return call.Is(ModelCall::kTrained);
  if (account_.InStep()) return call.Is(ModelCall::kTrained | ModelCall::kEvalMode);
  const Purpose purpose = purposes_.Of(call, StepsSoFar());
  if (purpose != Purpose::kOpen) return purpose == Purpose::kEvaluates;
  if (call.Is(ModelCall::kTrained | ModelCall::kEvalMode)) return true;
  const auto is_in_question = [&](const Pass& pass) {
    return pass.role != Pass::Role::kTrains && !pass.ended && pass.fetches > 0 &&
           pass.last_fetch > last_backward_;
  };
  return training_.begun && StepsSoFar() > 0 && training_.round.backwards == 0 &&
         !batches_.AwaitsBackward() && !purposes_.StaysInStep(call, StepsSoFar()) &&
         std::ranges::none_of(batches_.passes(), is_in_question);
}

bool InferredLoop::HasBatchToEvaluate() {
  if (!evaluation_.open || !evaluation_.open->in_step) return false;
  const Pass* const pass = batches_.Find(evaluation_.open->pass);
  return pass != nullptr && !pass->ended && pass->role == Pass::Role::kEvaluates;
}

// A call without gradients that stays where it is.
void InferredLoop::Follow(const ModelCall& call) {
  const Pass* pass = evaluation_.open ? batches_.Find(evaluation_.open->pass) : nullptr;
  if (account_.InStep() || InStatedEvaluation() || (pass != nullptr && !pass->ended)) return;
  const Purpose purpose = purposes_.Of(call, StepsSoFar());
  purposes_.See(call, StepsSoFar(), /*held=*/false);
  if (purpose == Purpose::kOpen) return;
  if (evaluation_.open) evaluation_.open->left_at = evaluation_.open->left_at.value_or(call.began);
  EndAside();
  Round& round = training_.round;
  round.feeding_calls += 1;
  if (call.Is(ModelCall::kTrained)) last_feeding_call_ = event_;
  if (purpose == Purpose::kUnclear) round.first_unclear = round.first_unclear.value_or(call.began);
}

void InferredLoop::Evaluate(const ModelCall& call) {
  const int prefix = timeline_.AsidePrefix(Pass::Role::kEvaluates);
  if (account_.InStep()) {
    if (account_.ledger().AdvancesGlobalStep(prefix) || stated_.backward_in == prefix) return;
    const std::int64_t step = account_.ledger().Steps(prefix) + 1;
    timeline_.StatesSteps(prefix);
    if (std::exchange(stated_.aside_step, {prefix, step}) == std::pair(prefix, step)) return;
    Counted counted;
    batches_.Evaluate(call, last_use_, counted);
    return AddWork({prefix, step, /*inferred=*/true}, counted);
  }
  Counted counted;
  const BatchCounter::Origin origin = batches_.Evaluate(call, last_use_, counted);
  const bool in_step = origin.pass == nullptr && evaluation_.open && evaluation_.open->in_step;
  const bool is_the_loaders = in_step && HasBatchToEvaluate();
  const bool held = is_the_loaders ? held_.is_on : Holds(call, origin.pass);
  if (held || (origin.pass == nullptr && !is_the_loaders && !InStatedEvaluation()))
    purposes_.See(call, StepsSoFar(), held);
  if (in_step && (is_the_loaders || held == held_.is_on)) {
    // A loader's batch may go through the model many times, and any batch through many models.
    const Counted& last = evaluation_.open->counted;
    if (is_the_loaders || call.model != last.model || call.Is(ModelCall::kDerived)) return;
    if (call.input != 0 && last.inputs == counted.inputs && last.from_loader) return;
  }
  const double length = counted.load.length();
  if (origin.pass == nullptr && evaluation_.open && IsNextToken(evaluation_.open->length, length))
    counted.guesses.insert(counted.guesses.end(), {&guess::kSampling, &guess::kSampledTokens});
  BeginAsideStep(prefix, origin.pass, origin.fetched.value_or(call.began), std::move(counted),
                 held);
  evaluation_.open->length = length;
  evaluation_.site = call.site;
  if (held && origin.pass != nullptr) held_.site = call.site;
}

// At a fetch, or the end: a batch that has had no backward shows what the pass is for. Until that
// is `for_good`, a pass that no model has seen may have been loaded for later.
void InferredLoop::Judge(Pass& pass, bool for_good) {
  const Pass::Role role = RoleOf(pass, for_good);
  if (role == Pass::Role::kUnknown) return;
  pass.role = role;
  purposes_.DropSince(pass.unclaimed.front().at);
  // Where calls show which batch is in use, one that was read ahead waits for its own.
  const bool called = last_call_ > pass.unclaimed.front().event;
  const bool takes_all = !called || for_good || role == Pass::Role::kNoModel;
  for (bool first = true; !pass.unclaimed.empty() && (first || takes_all); first = false) {
    if (pass.dropped && called && last_call_ < pass.unclaimed.front().event) break;
    Counted counted;
    BatchCounter::Origin origin;
    batches_.Claim(pass, counted, origin);
    const int prefix = timeline_.AsidePrefix(role);
    if (account_.InStep()) {
      if (!account_.ledger().AdvancesGlobalStep(prefix))
        AddWork({prefix, account_.ledger().Steps(prefix) + 1, /*inferred=*/true}, counted);
      continue;
    }
    const Time fetched = origin.fetched.value_or(at_);
    if (evaluation_.open) evaluation_.open->left_at.reset();
    const Time active = std::exchange(active_until_, std::min(active_until_, fetched));
    BeginAsideStep(prefix, &pass, fetched, std::move(counted));
    active_until_ = active;
    if (pass.unclaimed.empty() || !takes_all)
      evaluation_.open->until = std::max({fetched, active, pass.ended_at});
  }
  batches_.Forget(last_backward_);
  training_.round.calls = 0;
}

Pass::Role InferredLoop::RoleOf(const Pass& pass, bool for_good) const {
  using enum Pass::Role;
  if (pass.unclaimed.empty() || pass.role == kTrains) return kUnknown;
  const std::int64_t fetched = pass.unclaimed.front().event;
  if (last_backward_ > fetched) return kUnknown;
  if (pass.role == kNoModel) return kNoModel;
  if (last_feeding_call_ > fetched && training_.round.feeding_calls >= kRollout) return kUnknown;
  const bool gradients_off = (pass.traits & Pass::kGradientsOff) != 0;
  const bool is_over =
      ((pass.ended || for_good) && pass.fetches > 1) || pass.unclaimed.size() >= kNoModelAfter;
  if (last_call_ > fetched) {
    const ModelCall call{.traits = last_call_traits_};
    const bool another_trains = batches_.training_loader() != 0
                                    ? batches_.training_loader() != pass.loader
                                    : baseline_.steps > 0;
    const bool held_out = (pass.traits & Pass::kShuffled) == 0;
    const bool evaluates =
        call.Is(ModelCall::kGradients)
            ? held_out && common_.has_optimizer &&
                  (another_trains || (call.Is(ModelCall::kEvalMode) && pass.unclaimed.size() > 1))
            : call.Is(ModelCall::kTrained) || another_trains || gradients_off || is_over;
    if (evaluates || pass.role == kEvaluates) return kEvaluates;
  } else if (gradients_off && is_over && pass.role == kUnknown) {
    return kEvaluates;
  }
  const bool trains = common_.has_optimizer || last_backward_ > 0;
  const bool is_left = for_good || pass.unclaimed.size() >= kNoModelAfter;
  return !trains && is_over && is_left && pass.role == kUnknown ? kNoModel : kUnknown;
}

void InferredLoop::BeginAsideStep(int prefix, Pass* pass, Time at, Counted counted, bool held) {
  const std::int64_t id = pass == nullptr ? 0 : pass->id;
  if (evaluation_.open) {
    const Aside& open = *evaluation_.open;
    const Time gap = at - open.until;
    const Time step_time = std::max(open.step_time, open.until - timeline_.decided());
    const bool is_near = gap <= std::max(kLongestGap, 20 * step_time);
    const bool same_pass = id != 0 && open.pass == id;
    const bool goes_on = open.prefix == prefix && held == held_.is_on &&
                         (same_pass || (is_near && (id != 0 || open.pass == 0)));
    if (goes_on && id == 0 && evaluation_.between_calls == 0)
      evaluation_.between_calls = std::max<Time>(gap, 0);
    if (goes_on) EndAsideStep(same_pass ? std::max(at, open.until) : open.until);
    if (!goes_on) EndAside();
  }
  if (!evaluation_.open) {
    if (held_.is_on && !held) GiveUpGaps();
    Leave(at);
    if (held && held_.times.empty() && !training_.begun)
      held_.before_training += std::exchange(evaluation_.gaps_beside, 0);
    held_.is_on = held;
    evaluation_.open = Aside{.prefix = prefix};
    evaluation_.prefix = prefix;
  }
  evaluation_.open->until = std::max(at, evaluation_.open->until);
  evaluation_.open->left_at.reset();
  evaluation_.open->pass = id;
  if (held && id != 0) held_.pass = id, held_.batches += 1;
  evaluation_.open->in_step = true;
  evaluation_.open->counted = std::move(counted);
  timeline_.Suppose(prefix);
  timeline_.MarkDevice(/*in_body=*/true);
}

void InferredLoop::EndAsideStep(Time at) {
  if (!evaluation_.open || !std::exchange(evaluation_.open->in_step, false)) return;
  timeline_.MarkDevice(/*in_body=*/false);
  StepTimes times{.step = timeline_.Take(at), .wait = std::exchange(queue_wait_, 0)};
  for (Pass& pass : batches_.passes()) {
    const bool feeds_it = pass.id == evaluation_.open->pass ||
                          (pass.role == Pass::Role::kEvaluates && evaluation_.open->pass != 0);
    if (feeds_it) times.wait += std::exchange(pass.wait, 0);
  }
  evaluation_.open->step_time = times.total();
  Counted& counted = evaluation_.open->counted;
  if (!counted.load.Has(WorkKind::kSamples)) counted.guesses.push_back(&guess::kNoSamples);
  BookAside({evaluation_.open->prefix, times, /*in_next_step=*/true, std::exchange(counted, {})});
}

void InferredLoop::EndAside() {
  if (!evaluation_.open) return;
  BookAside({evaluation_.open->prefix, {.step = timeline_.Fence()}, evaluation_.open->in_step});
  EndAsideStep(evaluation_.open->until);
  const std::optional<Time> left_at = std::exchange(evaluation_.open, std::nullopt)->left_at;
  if (left_at) Resume(*left_at);
  if (!training_.begun && !left_at) training_.round = {};
}

}  // namespace steptare::internal
