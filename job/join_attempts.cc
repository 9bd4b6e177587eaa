#include "job/join_attempts.h"

#include <algorithm>
#include <utility>

#include "account/snapshot/fields.h"

namespace steptare::internal {
namespace {

// The peak against which the attempts' flops together give their mean utilisation.
std::optional<double> JoinPeaks(const std::vector<Snapshot>& attempts) {
  const std::optional<double> last = attempts.back().peak_flops_per_second;
  bool same = true;
  double flops = 0;
  double seconds = 0;
  for (const Snapshot& attempt : attempts) {
    for (const PrefixTotals& prefix : attempt.prefixes) {
      if (prefix.work[WorkKind::kFlops] == 0) continue;
      if (!attempt.peak_flops_per_second) return std::nullopt;
      same = same && attempt.peak_flops_per_second == last;
      flops += *attempt.peak_flops_per_second * Seconds(prefix.Net());
      seconds += Seconds(prefix.Net());
    }
  }
  return same || seconds == 0 ? last : flops / seconds;
}

// The means at which the whole time costs what the attempts did.
void JoinCosts(const std::vector<Snapshot>& attempts, Snapshot& total) {
  double hours = 0;
  std::optional<double> money;
  for (const std::optional<Cost>& cost : CostsOf(attempts)) {
    if (!cost) return;
    hours += cost->device_hours;
    if (cost->money) money = money.value_or(0) + *cost->money;
  }
  if (hours <= 0) return;
  total.held = {{"", hours * 3600 / Seconds(total.wall)}};
  if (money) total.price_per_hour = *money / hours;
}

}  // namespace

std::vector<std::optional<Cost>> CostsOf(const std::vector<Snapshot>& attempts) {
  Snapshot terms;
  const auto take = [&](const Snapshot& attempt) {
    if (!attempt.held.empty()) terms.held = attempt.held;
    if (attempt.price_per_hour) terms.price_per_hour = attempt.price_per_hour;
  };
  std::for_each(attempts.rbegin(), attempts.rend(), take);
  std::vector<std::optional<Cost>> costs;
  for (const Snapshot& attempt : attempts) {
    take(attempt);
    costs.push_back(CostOf(terms, Seconds(attempt.wall)));
  }
  return costs;
}

Snapshot JoinAttempts(const std::vector<Snapshot>& attempts) {
  Snapshot total = attempts.front();
  for (auto attempt = attempts.begin() + 1; attempt != attempts.end(); ++attempt) {
    Snapshot before = std::exchange(total, *attempt);
    for (const PrefixTotals& more : total.prefixes) {
      auto found = std::ranges::find(before.prefixes, more.name, &PrefixTotals::name);
      if (found == before.prefixes.end()) found = before.prefixes.insert(found, {more.name});
      *found += more;
    }
    total.prefixes = std::move(before.prefixes);
    Combine(total, before, [](auto& sum, auto more) { sum += more; });
    total.pending += before.pending;
    total.peak_memory = std::max(total.peak_memory, before.peak_memory);
    total.first_step = before.first_step;
    total.recompile_limit_reached = total.recompile_limit_reached || before.recompile_limit_reached;
    // The totals are as good as the worst view that any attempt had.
    for (const auto& [backend, quality] : before.detectors) {
      Quality& joined = total.detectors.try_emplace(backend, quality).first->second;
      joined = std::max(joined, quality);
    }
  }
  total.peak_flops_per_second = JoinPeaks(attempts);
  if (attempts.size() > 1) JoinCosts(attempts, total);
  if (std::ranges::any_of(attempts, [](auto& attempt) { return attempt.world != nullptr; })) {
    // Several ranks have no steady figures, and those of some attempts are not the job's.
    for (PrefixTotals& prefix : total.prefixes) {
      prefix.steady = {};
      prefix.steady_steps = 0;
      prefix.steady_work = {};
      prefix.steady_units = {};
    }
  }
  return total;
}

}  // namespace steptare::internal
