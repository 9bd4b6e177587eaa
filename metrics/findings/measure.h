// What a rate counts: one kind of work, or steps. Plain values.
#pragma once

#include <optional>
#include <string>

#include "steptare/snapshot.h"

namespace steptare::reports {

struct Measure {
  std::optional<WorkKind> kind;  // Empty for steps.

  std::string name() const { return kind ? std::string(Name(*kind)) : "steps"; }
  double Of(const PrefixTotals& prefix) const {
    return kind ? prefix.work[*kind] : static_cast<double>(prefix.steps);
  }
  std::optional<double> Rate(const PrefixTotals& prefix, Basis basis = Basis::kNet) const {
    return kind ? prefix.Rate(*kind, basis) : prefix.StepRate(basis);
  }
};

// The most telling first.
inline constexpr std::array kMeasures = {
    Measure{WorkKind::kTokens},     Measure{WorkKind::kSamples}, Measure{WorkKind::kPaddedTokens},
    Measure{WorkKind::kLossTokens}, Measure{WorkKind::kFlops},   Measure{}};

inline Measure HeadlineMeasure(const PrefixTotals& prefix) {
  for (const Measure& measure : kMeasures) {
    if (measure.Rate(prefix)) return measure;
  }
  return {};
}

// The prefix of the global step or, if that did nothing, the longest one. Null if there is none.
inline const PrefixTotals* MainPrefix(const Snapshot& snapshot) {
  const PrefixTotals* longest = nullptr;
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    if (!HeadlineMeasure(prefix).Rate(prefix)) continue;
    if (prefix.name == snapshot.global_step_prefix) return &prefix;
    if (longest == nullptr || prefix.Net() > longest->Net()) longest = &prefix;
  }
  return longest;
}

}  // namespace steptare::reports
