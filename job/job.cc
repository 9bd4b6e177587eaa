#include "job/job.h"

#include <algorithm>
#include <ranges>

namespace steptare::internal {

bool Job::HasRanks() const {
  return std::ranges::any_of(attempts, [](auto& attempt) { return attempt.world != nullptr; });
}

Goodput Job::Spent() const {
  Goodput spent{.elapsed = total.wall};
  const PrefixTotals* main = MainPrefix(total);
  std::int64_t resumed_at = attempts.back().last().global_step;
  for (const AttemptFigures& attempt : std::views::reverse(attempts)) {
    spent.elapsed += attempt.downtime;
    spent.downtime += attempt.downtime;
    spent.repeated_steps += attempt.repeated_steps;
    const Snapshot& last = attempt.last();
    for (const PrefixTotals& prefix : last.prefixes) {
      spent.startup += prefix.CompileAtStart() + prefix.time[Category::kPrepare] +
                       (prefix.name == kNoPrefix ? prefix.Net() : prefix.warmup);
    }
    const PrefixTotals* own = main != nullptr ? last.Find(main->name) : nullptr;
    if (own == nullptr || own->steps == 0) continue;
    const std::int64_t lost =
        std::clamp<std::int64_t>(last.global_step - resumed_at, 0, own->steps);
    const Duration stepping = std::max(own->Net() - own->warmup, Duration{});
    const auto again = std::chrono::round<Duration>(
        stepping * (static_cast<double>(lost) / static_cast<double>(own->steps)));
    spent.repeated += again;
    spent.lasting += stepping - again;
    resumed_at = std::min(resumed_at, last.first_step);
  }
  return spent;
}

Duration Job::RecentSpan() const {
  const Snapshot& last = attempts.back().last();
  const PrefixTotals* main = MainPrefix(last);
  const Duration step = main != nullptr && main->steps > 0 ? main->gross / main->steps : Duration{};
  return std::max(std::min<Duration>(std::chrono::seconds(30), last.wall / 2), 4 * step);
}

Job Folded(Job job) {
  if (MostlyNested(job.total) == nullptr) return job;
  job.total = Folded(job.total);
  for (AttemptFigures& attempt : job.attempts) {
    for (Snapshot& reading : attempt.readings) reading = Folded(reading);
  }
  return job;
}

std::vector<Stretch> Job::Stretches(const std::string& prefix, const Measure& measure) const {
  std::vector<Stretch> stretches;
  for (const AttemptFigures& attempt : attempts) {
    const PrefixTotals zero;
    const PrefixTotals* before = &zero;
    Duration start = attempt.offset;
    for (const Snapshot& reading : attempt.readings) {
      const Duration end = attempt.offset + reading.wall;
      const PrefixTotals* now = reading.Find(prefix);
      // While the phase is closed there is nothing to show.
      if (now == nullptr || now->gross == before->gross) {
        start = end;
        continue;
      }
      const Stretch stretch{.start = start,
                            .end = end,
                            .amount = measure.Of(*now) - measure.Of(*before),
                            .net = now->Net() - before->Net(),
                            .gross = now->gross - before->gross};
      if (stretch.amount <= 0 || std::min(stretch.net, stretch.gross) <= Duration::zero()) continue;
      stretches.push_back(stretch);
      before = now;
      start = end;
    }
  }
  return stretches;
}

}  // namespace steptare::internal
