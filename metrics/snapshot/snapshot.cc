#include "steptare/snapshot.h"

#include <algorithm>
#include <stdexcept>

namespace steptare {
namespace {

// Calls `combine(mine, theirs)` on each pair of counters.
template <typename Combine>
void ForEachCounter(PrefixTotals& mine, const PrefixTotals& theirs, Combine combine) {
  for (Category category : kCategories) combine(mine.time[category], theirs.time[category]);
  for (WorkKind kind : kWorkKinds) {
    combine(mine.work[kind], theirs.work[kind]);
    combine(mine.steady_work[kind], theirs.steady_work[kind]);
  }
  for (std::size_t i = 0; i < mine.step_buckets.size(); ++i) {
    combine(mine.step_buckets[i], theirs.step_buckets[i]);
  }
  for (const auto& [backend, count] : theirs.compiles) combine(mine.compiles[backend], count);
  combine(mine.gross, theirs.gross);
  combine(mine.steady, theirs.steady);
  combine(mine.steps, theirs.steps);
  combine(mine.steady_steps, theirs.steady_steps);
  combine(mine.step_sum, theirs.step_sum);
  combine(mine.device_busy, theirs.device_busy);
  combine(mine.device_idle, theirs.device_idle);
}

std::optional<double> PerSecond(const PrefixTotals& prefix, double amount, Basis basis) {
  const Duration time = prefix.Time(basis);
  if (time <= Duration::zero() || prefix.name == kNoPrefix) return std::nullopt;
  return amount / Seconds(time);
}

[[noreturn]] void RefuseDifference() {
  throw std::invalid_argument(
      "the snapshot to subtract is of another run, or is the later one: give an earlier snapshot "
      "of the same run");
}

}  // namespace

Duration PrefixTotals::Net() const {
  return time[Category::kStep] + time[Category::kDataWait] + time[Category::kOther];
}

Duration PrefixTotals::Nested() const {
  Duration nested = gross;
  for (Duration part : time) nested -= part;
  return nested;
}

Duration PrefixTotals::Time(Basis basis) const {
  if (basis == Basis::kNet) return Net();
  return basis == Basis::kGross ? gross : steady;
}

std::int64_t PrefixTotals::Compiles() const {
  std::int64_t total = 0;
  for (const auto& [backend, count] : compiles) total += count;
  return total;
}

std::optional<double> PrefixTotals::Rate(WorkKind kind, Basis basis) const {
  if (work[kind] <= 0) return std::nullopt;
  return PerSecond(*this, basis == Basis::kSteady ? steady_work[kind] : work[kind], basis);
}

std::optional<double> PrefixTotals::StepRate(Basis basis) const {
  if (steps <= 0) return std::nullopt;
  return PerSecond(*this, static_cast<double>(basis == Basis::kSteady ? steady_steps : steps),
                   basis);
}

const PrefixTotals* Snapshot::Find(std::string_view prefix) const {
  const auto found = std::ranges::find(prefixes, prefix, &PrefixTotals::name);
  return found == prefixes.end() ? nullptr : &*found;
}

std::optional<double> Snapshot::Mfu(const PrefixTotals& prefix) const {
  const std::optional<double> rate = prefix.Rate(WorkKind::kFlops);
  if (!rate || !peak_flops_per_second) return std::nullopt;
  return *rate / *peak_flops_per_second;
}

Snapshot operator-(const Snapshot& later, const Snapshot& earlier) {
  if (later.identity != earlier.identity) RefuseDifference();
  const auto subtract = [](auto& mine, const auto& theirs) {
    if (mine < theirs) RefuseDifference();
    mine -= theirs;
  };
  Snapshot difference = later;
  for (const PrefixTotals& before : earlier.prefixes) {
    const auto found = std::ranges::find(difference.prefixes, before.name, &PrefixTotals::name);
    if (found == difference.prefixes.end()) RefuseDifference();
    ForEachCounter(*found, before, subtract);
  }
  difference.wall -= later.pending;
  difference.pending = {};
  subtract(difference.wall, earlier.wall - earlier.pending);
  subtract(difference.background_compile, earlier.background_compile);
  subtract(difference.late_compile, earlier.late_compile);
  for (std::size_t i = 0; i < later.errors.size(); ++i) {
    subtract(difference.errors.at(i), earlier.errors.at(i));
  }
  difference.first_step = earlier.global_step;
  difference.world = nullptr;
  return difference;
}

PrefixTotals& operator+=(PrefixTotals& totals, const PrefixTotals& more) {
  ForEachCounter(totals, more, [](auto& mine, const auto& theirs) { mine += theirs; });
  for (const auto& [name, value] : more.scalars) totals.scalars[name] = value;
  return totals;
}

}  // namespace steptare
