// Calls without gradients whose purpose is open. They are followed as an evaluation is, but nothing
// of them is booked until a backward shows what they were for.
#include <algorithm>
#include <utility>

#include "trainer/inference/inferred_loop.h"

namespace steptare::internal {
namespace {

// Later steps are booked together with the last of these.
constexpr std::size_t kMaxHeld = 1 << 16;
constexpr Time kLongestHoldAlone = Duration(std::chrono::minutes(1)).count();

}  // namespace

bool InferredLoop::Holds(const ModelCall& call, const Pass* pass) {
  if (InStatedEvaluation() || purposes_.Of(call, StepsSoFar()) != Purpose::kOpen) return false;
  if (pass == nullptr) {
    if (held_.times.empty() && !held_.is_on) held_.since = at_;
    if (common_.has_optimizer || last_backward_ > 0) return true;
    // A script with no optimiser may never train, and its figures must show.
    if (!evaluation_.is_alone && at_ - held_.since < kLongestHoldAlone) return true;
    if (!std::exchange(evaluation_.is_alone, true)) GiveUpHolding();
    return false;
  }
  const std::int64_t trains = batches_.training_loader();
  if (trains != 0 && trains != pass->loader) return false;
  if (pass->id == evaluation_.validation) return false;
  if (pass->id != held_.pass) return common_.has_optimizer;
  // Batch after batch with a call or two each is a validation. With many, it may be prompts.
  if (purposes_.MostCalls() >= kRollout * held_.batches) return true;
  evaluation_.validation = pass->id;
  held_.is_on = false;
  held_.pass = held_.batches = 0;
  purposes_.Forget(call.site);
  Release([&](const AsideTime& time) { return time.site == call.site; });
  return false;
}

void InferredLoop::BookAside(AsideTime time) {
  if (held_.is_on && held_.times.size() == kMaxHeld) {
    AsideTime& last = held_.times.back();
    last.times += time.times;
    if (time.counted && !last.counted) last.counted.emplace();
    if (time.counted) last.counted->load.Add(time.counted->load);
    return;
  }
  if (held_.is_on) {
    time.site = evaluation_.site;
    time.is_in_training = training_.begun;
    return held_.times.push_back(std::move(time));
  }
  if (!timeline_.GiveAside(time.prefix, time.times, time.in_next_step))
    doubts_.Set(time.prefix, guess::kBesideTraining);
  if (!time.counted) return;
  StepRef step{time.prefix, account_.ledger().Steps(time.prefix), /*inferred=*/true};
  if (!timeline_.StatesSteps(time.prefix))
    account_.Infer([&](Ledger& ledger, PieceSink&) { step = ledger.CountStep(time.prefix); });
  AddWork(step, *time.counted);
}

// Gives whether any of what is held feeds this backward.
bool InferredLoop::JudgeHeld(const BatchCounter::Origin& origin) {
  // One that reached no call tells nothing, unless none can be seen.
  if (origin.rows == 0 && training_.round.calls > 0) return false;
  const Pass* const pass = batches_.Find(held_.pass);
  const bool took_batch = pass != nullptr && !pass->ended && origin.pass == nullptr;
  const Counted& trained = batches_.trained();
  const Purposes::Verdict verdict =
      purposes_.Judge({.steps = StepsSoFar(),
                       .rows = origin.rows,
                       .input = origin.input,
                       .from_loader = (trained.from_loader || trained.same_batch) &&
                                      !std::exchange(held_.loader_was_made, false),
                       .fetched = origin.fetched,
                       .took_batch = took_batch ? std::optional(held_.site) : std::nullopt});
  baseline_.mistaken += verdict.mistaken;
  if (std::exchange(evaluation_.is_alone, false) && verdict.any_feeds)
    baseline_.mistaken += kLongestHoldAlone;
  return std::ranges::any_of(held_.times, [&](const AsideTime& time) { return Feeds(time); });
}

bool InferredLoop::Feeds(const AsideTime& time) const {
  return purposes_.Known(time.site) > Purpose::kOpen;
}

// After a backward, which has shown that training goes on.
void InferredLoop::Settle() {
  held_.is_on = false;
  if (held_.times.empty()) return void(held_ = {});
  if (std::ranges::any_of(held_.times, [&](const AsideTime& time) { return Feeds(time); })) {
    // An evaluation among them keeps the gap before its first call.
    const bool is_all = std::ranges::all_of(held_.times, [&](auto& time) { return Feeds(time); });
    const bool has_lead = !is_all && held_.before_training == 0;
    const Time kept = has_lead ? std::min(held_.gaps, held_.between_calls) : 0;
    training_.open.step += std::exchange(held_.gaps, kept) - kept;
    if (is_all) timeline_.GiveUp(std::exchange(held_.before_training, 0));
    if (Feeds(held_.times.back())) batches_.Adopt(held_.pass);
  }
  std::erase_if(held_.times, [&](AsideTime& time) {
    time.is_followed = true;
    if (!Feeds(time)) return false;
    training_.open += time.times;
    if (purposes_.Known(time.site) == Purpose::kUnclear) baseline_.unclear += time.times.total();
    return true;
  });
  Release([&](const AsideTime& time) { return purposes_.Known(time.site) == Purpose::kEvaluates; });
  held_.pass = held_.batches = 0;
}

// Books those that are chosen as the evaluation that they were.
void InferredLoop::Release(const std::function<bool(const AsideTime&)>& is_chosen) {
  const bool was_on = std::exchange(held_.is_on, false);
  const auto chosen = std::ranges::stable_partition(held_.times, std::not_fn(is_chosen));
  for (const AsideTime& time : chosen) {
    // What training has gone on after is nested in it, or came before it.
    if (time.is_followed)
      timeline_.Nest(evaluation_.prefix, evaluation_.prefix != 0 && !evaluation_.open);
    if (&time == &chosen.front() && time.is_followed) {
      const Time gaps = std::exchange(held_.gaps, 0);
      const Time all = gaps + std::exchange(held_.before_training, 0);
      const Time lead = std::min(all, std::exchange(held_.between_calls, 0));
      BookAside({time.prefix, {.step = lead}});
      timeline_.GiveUp(all - lead);
      if (time.is_in_training) training_.dropped += std::max<Time>(gaps - lead, 0);
    }
    BookAside(time);
    if (time.is_followed) timeline_.Nest(time.prefix, time.is_in_training);
  }
  held_.times.erase(chosen.begin(), chosen.end());
  held_.is_on = was_on;
  if (!held_.times.empty()) return;
  // The gaps that are still open go as those of any evaluation do.
  evaluation_.gaps_beside += std::exchange(held_.gaps, 0) + std::exchange(held_.before_training, 0);
  evaluation_.between_calls += std::exchange(held_.between_calls, 0);
}

// No update will show more, so what is held was evaluation.
void InferredLoop::GiveUpHolding() {
  purposes_.Forget();
  held_.is_on = false;
  Release([](const AsideTime&) { return true; });
  held_ = {};
}

}  // namespace steptare::internal
