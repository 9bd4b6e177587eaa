#include "account/snapshot/headline.h"

#include <algorithm>

#include "account/snapshot/stack_table.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

constexpr std::string_view kRemainder =
    "most of its time is in nested phases, which its net rates leave out. To settle it, make them "
    "parts with run.part(), or go by the gross rate";

Duration OwnTime(const PrefixTotals& prefix) { return prefix.gross - prefix.Nested(); }

// The phases that make up most of the time of `outer`, if any do.
std::vector<const PrefixTotals*> Inside(const Snapshot& snapshot, const PrefixTotals& outer) {
  Duration left = outer.Nested();
  if (left <= outer.gross / 2 || IsEvaluation(outer) || Measures(outer).empty()) return {};
  const bool has_work = HeadlineMeasure(outer) != Measure{};
  std::vector<const PrefixTotals*> inside;
  Duration evaluating{};
  Duration working{};
  for (const PrefixTotals& other : snapshot.prefixes) {
    if (&other == &outer || other.name == kNoPrefix) continue;
    if (IsEvaluation(other)) evaluating += OwnTime(other);
    // Live readings of several ranks differ a little.
    if (IsEvaluation(other) || OwnTime(other) > left + left / 50) continue;
    // A loop over epochs: the headline is of the training inside it.
    if (other.name == snapshot.global_step_prefix && !has_work) return {};
    left -= OwnTime(other);
    working += other.Net();
    inside.push_back(&other);
  }
  if (working <= outer.Net() || evaluating > outer.Nested() / 2) inside.clear();
  return inside;
}

}  // namespace

std::string Measure::name() const {
  if (kind) return std::string(Name(*kind));
  return unit.empty() ? "steps" : unit;
}

double Measure::Of(const PrefixTotals& prefix) const {
  if (kind) return prefix.work[*kind];
  if (unit.empty()) return static_cast<double>(prefix.steps);
  return prefix.units.contains(unit) ? prefix.units.at(unit) : 0;
}

std::optional<double> Measure::Rate(const PrefixTotals& prefix, Basis basis) const {
  if (kind) return prefix.Rate(*kind, basis);
  return unit.empty() ? prefix.StepRate(basis) : prefix.UnitRate(unit, basis);
}

std::vector<Measure> Measures(const PrefixTotals& prefix) {
  std::vector<Measure> all;
  all.reserve(prefix.units.size() + kWorkKinds.size() + 1);
  for (const auto& [unit, amount] : prefix.units) all.push_back({.unit = unit});
  std::ranges::stable_sort(all, std::greater(), [&](const Measure& own) { return own.Of(prefix); });
  // A unit that most steps lack counts something that happens, and is not the work.
  const auto rare = std::ranges::find_if(
      all, [&](const Measure& own) { return own.Of(prefix) < static_cast<double>(prefix.steps); });
  using enum WorkKind;
  all.insert(rare, {{kTokens}, {kSamples}, {kPaddedTokens}, {kLossTokens}, {kFlops}, {}});
  std::erase_if(all, [&](const Measure& measure) { return !measure.Rate(prefix); });
  return all;
}

Measure HeadlineMeasure(const PrefixTotals& prefix) {
  const std::vector<Measure> measures = Measures(prefix);
  return measures.empty() ? Measure{} : measures.front();
}

const PrefixTotals* MainPrefix(const Snapshot& snapshot) {
  const PrefixTotals* longest = nullptr;
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    if (Measures(prefix).empty()) continue;
    if (prefix.name == snapshot.global_step_prefix) return &prefix;
    if (longest == nullptr || prefix.Net() > longest->Net()) longest = &prefix;
  }
  return longest;
}

bool IsEvaluation(const PrefixTotals& prefix) {
  constexpr std::array kWords = {"dev",        "eval",       "evals",       "evaluate",
                                 "evaluating", "evaluation", "predict",     "predicting",
                                 "prediction", "sanity",     "test",        "testing",
                                 "tests",      "val",        "valid",       "validate",
                                 "validating", "validation", "evaluations", "predictions"};
  // A word ends at anything but a letter, and before a capital as in "fullEval".
  std::string words;
  for (char before = ' '; const char c : prefix.name) {
    const bool is_capital = c >= 'A' && c <= 'Z';
    if (is_capital && before >= 'a' && before <= 'z') words += ' ';
    const bool is_letter = is_capital || (c >= 'a' && c <= 'z') || (c & 0x80) != 0;
    words += is_capital ? static_cast<char>(c - 'A' + 'a') : is_letter ? c : ' ';
    before = c;
  }
  return std::ranges::any_of(Words(words), [&](std::string_view word) {
    return std::ranges::find(kWords, word) != kWords.end();
  });
}

const PrefixTotals* MostlyNested(const Snapshot& snapshot) {
  const PrefixTotals* outermost = nullptr;
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    if (outermost != nullptr && prefix.gross <= outermost->gross) continue;
    if (!Inside(snapshot, prefix).empty()) outermost = &prefix;
  }
  return outermost;
}

Snapshot Folded(Snapshot snapshot) {
  const PrefixTotals* outer = MostlyNested(snapshot);
  if (outer == nullptr) return snapshot;
  const std::vector<const PrefixTotals*> inside = Inside(snapshot, *outer);
  // What is known of its single steps is of the remainder, so it is left out.
  PrefixTotals whole{.name = outer->name,
                     .gross = outer->gross,
                     .steps = outer->steps,
                     .work = outer->work,
                     .compiles = outer->compiles,
                     .scalars = outer->scalars,
                     .doubts = outer->doubts,
                     .parts = outer->parts,
                     .units = outer->units};
  whole.time = outer->time;
  whole.recompiles = outer->recompiles;
  whole.recompile_time = outer->recompile_time;
  whole.early_recompile_time = outer->early_recompile_time;
  whole.eager_steps = outer->eager_steps;
  std::erase_if(whole.doubts, [](const auto& doubt) { return doubt.second == kRemainder; });
  StackTable stacks(outer->stacks);
  for (const PrefixTotals* phase : inside) {
    const StackTable own(phase->stacks);
    for (const auto& [key, weight] : own.entries()) {
      CodeStack stack = CodeStack::Of(key);
      const auto* category =
          std::ranges::find(kCategories, stack.slot.category, [](Category of) { return Name(of); });
      if (category == kCategories.end() || !IsTare(*category))
        stack.slot = {std::string(Name(Category::kStep)), phase->name};
      stacks.Add(stack.Key(), weight);
    }
    for (const Category category : kCategories)
      whole.time[IsTare(category) ? category : Category::kStep] += phase->time[category];
    whole.parts[phase->name] += phase->Net();
    for (const auto& [backend, count] : phase->compiles) whole.compiles[backend] += count;
    whole.recompiles += phase->recompiles;
    whole.recompile_time += phase->recompile_time;
    whole.early_recompile_time += phase->early_recompile_time;
    whole.scalars.insert(phase->scalars.begin(), phase->scalars.end());
  }
  whole.gross = std::max(whole.gross, OwnTime(whole));
  whole.stacks = stacks.Text();
  whole.stack_steps = outer->stack_steps;
  std::vector<PrefixTotals> prefixes;
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    if (std::ranges::count(inside, &prefix) == 0)
      prefixes.push_back(&prefix == outer ? whole : prefix);
  }
  snapshot.prefixes = std::move(prefixes);
  return snapshot;
}

bool HasCompiled(const Snapshot& snapshot, const std::string& backend) {
  return std::ranges::any_of(snapshot.prefixes, [&](const PrefixTotals& prefix) {
    return prefix.compiles.contains(backend) && prefix.compiles.at(backend) > 0;
  });
}

void DoubtRemainders(Snapshot& snapshot) {
  if (const PrefixTotals* outer = MostlyNested(snapshot))
    snapshot.prefixes[outer - snapshot.prefixes.data()].doubts.emplace("runtime", kRemainder);
}

}  // namespace steptare::internal
