#include "metrics/findings/job_figures.h"

#include <algorithm>

namespace steptare::reports {

bool JobFigures::HasRanks() const {
  return std::ranges::any_of(attempts, [](auto& attempt) { return attempt.world != nullptr; });
}

Duration JobFigures::Downtime() const {
  Duration downtime{};
  for (const AttemptFigures& attempt : attempts) downtime += attempt.downtime;
  return downtime;
}

std::int64_t JobFigures::RepeatedSteps() const {
  std::int64_t steps = 0;
  for (const AttemptFigures& attempt : attempts) steps += attempt.repeated_steps;
  return steps;
}

std::vector<Stretch> JobFigures::Stretches(const std::string& prefix, Measure measure) const {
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

}  // namespace steptare::reports
