// Which line of code each sampled stack is charged to, and at what price: docs/rules.md. Plain
// values, pure functions.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "account/snapshot/stack_table.h"

namespace steptare::internal {

// With fewer samples a line has no price.
inline constexpr double kFewestSamples = 5;

struct ChargedStack : CodeStack {
  std::string prefix;
  SampleWeight weight;  // Brought up to date, and within what the account has booked.
  int charged = -1;     // The index of its line; negative if it has none.

  bool Has(std::string_view mark) const;
  bool IsIn(Category category) const { return slot.category == Name(category); }
  bool IsNet() const {
    return IsIn(Category::kStep) || IsIn(Category::kDataWait) || IsIn(Category::kOther);
  }
  // Null for none.
  const CodeFrame* Line() const { return charged < 0 ? nullptr : &frames[charged]; }
};

// The lines that hold the whole loop, as `trainer.fit()` does, and so say nothing: those that are
// on the stack for much of two stages of a step.
using StacksByStage = std::map<std::string, std::vector<const ChargedStack*>>;
std::set<CodeFrame> WholeLoops(const StacksByStage& stages);

struct Price {
  double seconds = 0;
  double error = 0;  // Half the width of a 95 % interval.
  double samples = 0;
};

struct CostlyLine : Price {
  std::string prefix;
  TimeSlot slot;
  CodeFrame at;
  // What it most often calls, and the innermost that is known below that. Empty for nothing.
  CodeFrame calls;
  CodeFrame down_to;
  bool in_worker = false;
};

class Profile {
 public:
  explicit Profile(std::span<const PrefixTotals> prefixes);

  using Filter = std::function<bool(const ChargedStack&)>;
  const std::vector<ChargedStack>& stacks() const { return stacks_; }
  Price PriceOf(const Filter& meant) const;
  // The costliest first, without those that have too few samples. With `by_function`, each stands
  // for all lines of its function, and is the costliest of them.
  std::vector<CostlyLine> Lines(const Filter& meant = nullptr, bool by_function = false) const;

 private:
  Price PriceOf(std::span<const ChargedStack* const> stacks) const;

  std::vector<ChargedStack> stacks_;
  std::map<std::pair<std::string, TimeSlot>, SampleWeight> slots_;  // By prefix.
};

// Such as "train.py:12 in log", and "log (wandb/run.py), down to send (ssl.py)".
std::string LineText(const CodeFrame& frame);
std::string CallsText(const CostlyLine& line);

// The line that takes most longer in a step of `slow` than in one of each of `others`, or empty.
std::string DifferingLine(const PrefixTotals& slow, std::span<const PrefixTotals* const> others);

}  // namespace steptare::internal
