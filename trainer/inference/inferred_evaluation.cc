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
bool InferredLoop::Evaluates(const ModelCall& call) const {
  if (!call.Is(ModelCall::kTrained) || call.Is(ModelCall::kGradients)) return false;
  const std::int64_t stated = account_.ledger().StatedPrefix();
  return call.Is(ModelCall::kEvalMode) || (stated != 0 && stated != stated_.backward_in &&
                                           !account_.ledger().AdvancesGlobalStep(stated));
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
  if (origin.pass == nullptr && evaluation_.open && evaluation_.open->in_step) {
    // A loader's batch may go through the model many times, and any batch through many models.
    const Pass* pass = batches_.Find(evaluation_.open->pass);
    const bool is_the_loaders =
        pass != nullptr && !pass->ended && pass->role == Pass::Role::kEvaluates;
    const bool is_the_same = call.input != 0 && evaluation_.open->counted.inputs == counted.inputs;
    if (is_the_loaders || call.model != evaluation_.open->counted.model ||
        call.Is(ModelCall::kDerived))
      return;
    if (is_the_same && evaluation_.open->counted.from_loader) return;
  }
  const double length = counted.load[WorkKind::kTokens] / std::max(counted.load.samples(), 1.0);
  if (origin.pass == nullptr && evaluation_.open && evaluation_.open->length > 0 &&
      (length == evaluation_.open->length + 1 || (length == 1 && evaluation_.open->length > 1))) {
    counted.guesses.insert(counted.guesses.end(), {&guess::kSampling, &guess::kSampledTokens});
  }
  if (call.Is(ModelCall::kMayEvaluate)) counted.guesses.push_back(&guess::kNoMode);
  training_.round.evaluated_without_loader =
      training_.round.evaluated_without_loader || origin.pass == nullptr;
  BeginAsideStep(prefix, origin.pass, origin.fetched.value_or(call.began), std::move(counted));
  evaluation_.open->length = length;
}

// At a fetch, or the end: a batch that has had no backward shows what the pass is for. Until that
// is `for_good`, a pass that no model has seen may have been loaded for later.
void InferredLoop::Judge(Pass& pass, bool for_good) {
  const Pass::Role role = RoleOf(pass, for_good);
  if (role == Pass::Role::kUnknown) return;
  pass.role = role;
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
            ? held_out && has_optimizer_ &&
                  (another_trains || (call.Is(ModelCall::kEvalMode) && pass.unclaimed.size() > 1))
            : call.Is(ModelCall::kTrained) || another_trains || gradients_off || is_over;
    if (evaluates || pass.role == kEvaluates) return kEvaluates;
  } else if (gradients_off && is_over && pass.role == kUnknown) {
    return kEvaluates;
  }
  const bool trains = has_optimizer_ || last_backward_ > 0;
  const bool is_left = for_good || pass.unclaimed.size() >= kNoModelAfter;
  return !trains && is_over && is_left && pass.role == kUnknown ? kNoModel : kUnknown;
}

void InferredLoop::BeginAsideStep(int prefix, Pass* pass, Time at, Counted counted) {
  const std::int64_t id = pass == nullptr ? 0 : pass->id;
  if (evaluation_.open) {
    const Time gap = at - evaluation_.open->until;
    const bool is_near =
        gap <= std::max(kLongestGap, 20 * std::max(evaluation_.open->step_time,
                                                   evaluation_.open->until - timeline_.decided()));
    const bool same_pass = id != 0 && evaluation_.open->pass == id;
    const bool goes_on = evaluation_.open->prefix == prefix &&
                         (same_pass || (is_near && (id != 0 || evaluation_.open->pass == 0)));
    if (goes_on && id == 0 && evaluation_.between_calls == 0)
      evaluation_.between_calls = std::max<Time>(gap, 0);
    if (goes_on)
      EndAsideStep(same_pass ? std::max(at, evaluation_.open->until) : evaluation_.open->until);
    if (!goes_on) EndAside();
  }
  if (!evaluation_.open) {
    Leave(at);
    evaluation_.open = Aside{.prefix = prefix};
    evaluation_.prefix = prefix;
  }
  evaluation_.open->until = std::max(at, evaluation_.open->until);
  evaluation_.open->left_at.reset();
  evaluation_.open->pass = id;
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
    const bool feeds_it = pass.id == evaluation_.open->pass || pass.role == Pass::Role::kEvaluates;
    if (feeds_it) times.wait += std::exchange(pass.wait, 0);
  }
  const int prefix = evaluation_.open->prefix;
  timeline_.Give(prefix, times, /*in_next_step=*/true);
  evaluation_.open->step_time = times.step + times.wait;
  StepRef step{prefix, account_.ledger().Steps(prefix), /*inferred=*/true};
  if (!timeline_.StatesSteps(prefix))
    timeline_.Book([&](Ledger& ledger, PieceSink&) { step = ledger.CountStep(prefix); });
  if (!evaluation_.open->counted.load.Has(WorkKind::kSamples))
    evaluation_.open->counted.guesses.push_back(&guess::kNoSamples);
  AddWork(step, evaluation_.open->counted);
}

void InferredLoop::EndAside() {
  if (!evaluation_.open) return;
  timeline_.Give(evaluation_.open->prefix, {.step = timeline_.Fence()}, evaluation_.open->in_step);
  EndAsideStep(evaluation_.open->until);
  const std::optional<Time> left_at = std::exchange(evaluation_.open, std::nullopt)->left_at;
  if (left_at) Resume(*left_at);
  if (!training_.begun && !left_at) training_.round = {};
}

}  // namespace steptare::internal
