#include "trainer/inference/guesses.h"

#include <algorithm>
#include <utility>

#include "base/text/format.h"

namespace steptare::internal {
namespace {

std::string Remedy(const std::string& figure, bool is_training) {
  if (figure == "samples" || figure == "tokens") {
    return Format("{}call steptare.current_run().add({}=n) after the model",
                  is_training ? "give --" + figure + "-per-step, or " : "", figure);
  }
  if (figure == "steps") return "put each step in `with steptare.current_run().step():`";
  return "put everything but training in `with steptare.current_run().phase(\"eval\"):`, "
         "or each step in `with steptare.current_run().step():`";
}

}  // namespace

void Doubts::Set(int prefix, const Guess& guess, bool matters) {
  const auto found = std::ranges::find_if(doubts_, [&](const Doubt& doubt) {
    return doubt.prefix == prefix && doubt.text == guess.text;
  });
  if (matters == (found != doubts_.end())) return;
  if (matters) {
    doubts_.push_back(
        {prefix, std::string(guess.figure), std::string(guess.text), false, guess.leaves_out_work});
  } else {
    doubts_.erase(found);
  }
  changed_ = true;
}

void Doubts::Publish() {
  for (Doubt& doubt : doubts_) {
    const auto kind =
        std::ranges::find(kWorkKinds, doubt.figure, [](WorkKind each) { return Name(each); });
    if (doubt.settled || kind == kWorkKinds.end() || doubt.text == guess::kMoreThanStated.text)
      continue;
    doubt.settled = account_.ledger().WorkOf(doubt.prefix, *kind, /*inferred=*/false) > 0;
    changed_ = changed_ || doubt.settled;
  }
  if (!std::exchange(changed_, false)) return;
  account_.Annotate([&](Snapshot& notes) {
    for (PrefixTotals& prefix : notes.prefixes) {
      std::erase_if(prefix.doubts,
                    [](const auto& doubt) { return doubt.first != Name(WorkKind::kFlops); });
    }
    for (const auto& [prefix, figure, text, settled, leaves_out_work] : doubts_) {
      if (settled) continue;
      notes.prefixes.resize(std::max<std::size_t>(notes.prefixes.size(), prefix + 1));
      const bool is_training = account_.ledger().AdvancesGlobalStep(prefix);
      const std::string told = text + ". To settle it, " += Remedy(figure, is_training);
      notes.prefixes[prefix].doubts.try_emplace(figure, told);
      for (const WorkKind kind : {WorkKind::kSamples, WorkKind::kTokens}) {
        if (figure == "steps" && is_training && (leaves_out_work || tied_.contains(Name(kind))))
          notes.prefixes[prefix].doubts.try_emplace(std::string(Name(kind)), told);
      }
    }
    return true;
  });
}

}  // namespace steptare::internal
