#include "trainer/stalls/stall_rule.h"

#include <algorithm>

namespace steptare::internal {

void StallRule::Learn(const Wait& wait, bool was_a_stall) {
  Duration usual = wait.waited;
  if (was_a_stall) {
    Duration& earlier = longest_stall_[{wait.prefix, wait.category}];
    usual = std::min(earlier, wait.waited);
    earlier = std::max(earlier, wait.waited);
  }
  Duration& longest = longest_[{wait.prefix, wait.category}];
  longest = std::max(longest, usual);
}

void StallRule::LearnTare(const std::string& category, Duration took) {
  known_tare_.insert(category);
  Learn({.category = category, .waited = took}, /*was_a_stall=*/false);
}

Duration StallRule::Limit(const Wait& wait, std::int64_t steps, bool vague) const {
  constexpr std::int64_t kFewestSteps = 3;
  const bool is_tare = known_tare_.contains(wait.category);
  const bool repeats =
      wait.category == Name(Category::kStep) || wait.category == Name(Category::kDataWait);
  Duration limit = !vague && (is_tare || (repeats && steps >= kFewestSteps)) ? kShortest : kUnknown;
  if (wait.in_collective) limit = wait.prefix == kNoPrefix ? kUnknown : kInCollective;
  const auto longest = longest_.find({is_tare ? "" : wait.prefix, wait.category});
  return Capped(longest == longest_.end() ? limit : std::max(limit, 10 * longest->second));
}

// So that all ranks have told where they are before the first is ended.
Duration StallRule::Capped(Duration learnt) const {
  return std::min(stall_after_.value_or(learnt),
                  abort_after_ ? *abort_after_ / 2 : Duration::max());
}

}  // namespace steptare::internal
