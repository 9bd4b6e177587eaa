#include "trainer/watchers/stall_rule.h"

#include <algorithm>

namespace steptare::internal {

void StallRule::Learn(const std::string& prefix, const std::string& category, Duration waited,
                      bool is_tare) {
  if (is_tare) known_tare_.insert(category);
  Duration& longest = longest_[{is_tare ? "" : prefix, category}];
  longest = std::max(longest, waited);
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
