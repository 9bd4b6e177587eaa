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
  return call.Is(ModelCall::kEvalMode) || (stated != 0 && stated != last_backward_in_ &&
                                           !account_.ledger().AdvancesGlobalStep(stated));
}

void InferredLoop::Evaluate(const ModelCall& call) {
  const int prefix = AsidePrefix(Pass::Role::kEvaluates);
  if (account_.InStep()) {
    if (account_.ledger().AdvancesGlobalStep(prefix) || last_backward_in_ == prefix) return;
    const std::int64_t step = account_.ledger().Steps(prefix) + 1;
    StatesSteps(prefix);
    if (std::exchange(stated_aside_step_, {prefix, step}) == std::pair(prefix, step)) return;
    Counted counted;
    batches_.Evaluate(call, last_use_, counted);
    return AddWork({prefix, step, /*inferred=*/true}, counted);
  }
  Counted counted;
  const BatchCounter::Origin origin = batches_.Evaluate(call, last_use_, counted);
  if (origin.pass == nullptr && aside_ && aside_->in_step) {
    // A loader's batch may go through the model many times, and any batch through many models.
    const Pass* pass = batches_.Find(aside_->pass);
    const bool is_the_loaders =
        pass != nullptr && !pass->ended && pass->role == Pass::Role::kEvaluates;
    const bool is_the_same = call.input != 0 && aside_->counted.inputs == counted.inputs;
    if (is_the_loaders || call.model != aside_->counted.model || call.Is(ModelCall::kDerived))
      return;
    if (is_the_same && aside_->counted.from_loader) return;
  }
  const double length = counted.load[WorkKind::kTokens] / std::max(counted.load.samples(), 1.0);
  if (origin.pass == nullptr && aside_ && aside_->length > 0 &&
      (length == aside_->length + 1 || (length == 1 && aside_->length > 1))) {
    counted.guesses.insert(counted.guesses.end(), {&guess::kSampling, &guess::kSampledTokens});
  }
  if (call.Is(ModelCall::kMayEvaluate)) counted.guesses.push_back(&guess::kNoMode);
  round_.evaluated_without_loader = round_.evaluated_without_loader || origin.pass == nullptr;
  BeginAsideStep(prefix, origin.pass, origin.fetched.value_or(call.began), std::move(counted));
  aside_->length = length;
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
    const int prefix = AsidePrefix(role);
    if (account_.InStep()) {
      if (!account_.ledger().AdvancesGlobalStep(prefix))
        AddWork({prefix, account_.ledger().Steps(prefix) + 1, /*inferred=*/true}, counted);
      continue;
    }
    const Time fetched = origin.fetched.value_or(at_);
    if (aside_) aside_->left_at.reset();
    const Time active = std::exchange(active_until_, std::min(active_until_, fetched));
    BeginAsideStep(prefix, &pass, fetched, std::move(counted));
    active_until_ = active;
    if (pass.unclaimed.empty() || !takes_all)
      aside_->until = std::max({fetched, active, pass.ended_at});
  }
  batches_.Forget(last_backward_);
  round_.calls = 0;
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
    const bool another_trains =
        batches_.training_loader() != 0 ? batches_.training_loader() != pass.loader : steps_ > 0;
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
  if (aside_) {
    const Time gap = at - aside_->until;
    const bool is_near =
        gap <= std::max(kLongestGap, 20 * std::max(aside_->step_time, aside_->until - cursor_));
    const bool same_pass = id != 0 && aside_->pass == id;
    const bool goes_on =
        aside_->prefix == prefix && (same_pass || (is_near && (id != 0 || aside_->pass == 0)));
    if (goes_on && id == 0 && aside_lead_ == 0) aside_lead_ = std::max<Time>(gap, 0);
    if (goes_on) EndAsideStep(same_pass ? std::max(at, aside_->until) : aside_->until);
    if (!goes_on) EndAside();
  }
  if (!aside_) {
    Leave(at);
    aside_ = Aside{.prefix = prefix};
    away_in_ = prefix;
  }
  aside_->until = std::max(at, aside_->until);
  aside_->left_at.reset();
  aside_->pass = id;
  aside_->in_step = true;
  aside_->counted = std::move(counted);
  Suppose(prefix);
  MarkDevice(/*in_body=*/true);
}

void InferredLoop::EndAsideStep(Time at) {
  if (!aside_ || !std::exchange(aside_->in_step, false)) return;
  MarkDevice(/*in_body=*/false);
  Times times{.step = Take(at), .wait = std::exchange(queue_wait_, 0)};
  for (Pass& pass : batches_.passes()) {
    const bool feeds_it = pass.id == aside_->pass || pass.role == Pass::Role::kEvaluates;
    if (feeds_it) times.wait += std::exchange(pass.wait, 0);
  }
  const int prefix = aside_->prefix;
  Give(prefix, times, /*in_next_step=*/true);
  aside_->step_time = times.step + times.wait;
  StepRef step{prefix, account_.ledger().Steps(prefix), /*inferred=*/true};
  if (!StatesSteps(prefix))
    Book([&](Ledger& ledger, PieceSink&) { step = ledger.CountStep(prefix); });
  if (!aside_->counted.load.Has(WorkKind::kSamples))
    aside_->counted.guesses.push_back(&guess::kNoSamples);
  AddWork(step, aside_->counted);
}

void InferredLoop::EndAside() {
  if (!aside_) return;
  Give(aside_->prefix, {.step = Fence()}, aside_->in_step);
  EndAsideStep(aside_->until);
  const std::optional<Time> left_at = std::exchange(aside_, std::nullopt)->left_at;
  if (left_at) Resume(*left_at);
  if (!training_ && !left_at) round_ = {};
}

}  // namespace steptare::internal
