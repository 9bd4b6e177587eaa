#include "metrics/findings/findings.h"

#include <algorithm>
#include <cmath>

#include "metrics/snapshot/table.h"
#include "metrics/text/wording.h"

namespace steptare::reports {
namespace {

using Sentences = std::vector<std::string>;

double Share(Duration part, Duration whole) {
  return whole > Duration::zero() ? Seconds(part) / Seconds(whole) : 0;
}

Duration InAllPrefixes(const Snapshot& total, Category category) {
  Duration time{};
  for (const PrefixTotals& prefix : total.prefixes) time += prefix.time[category];
  return time;
}

void OnCompiles(const JobFigures& job, Sentences& out) {
  const Snapshot& total = job.total;
  const Duration time = InAllPrefixes(total, Category::kCompile);
  if (time > Duration::zero()) {
    out.push_back("Compiling took " + ShortTime(time) + ", " + Percent(Share(time, total.wall)) +
                  " of the wall time.");
  }
  const Recompiles recompiles = job.compiles.WorstRecompiles();
  const std::string warm_up = " after warm-up (the first " + Count(kWarmUpSteps, "step") + ")";
  if (recompiles.count > 0) {
    const std::string reason = job.compiles.CommonestReason();
    out.push_back(Count(recompiles.count, "recompile") + " came" + warm_up +
                  (job.HasRanks() ? " on rank " + std::to_string(recompiles.rank) : "") +
                  " and cost " + ShortTime(recompiles.time) + "." +
                  (reason.empty() ? "" : " The commonest reason: " + ValidUtf8(reason, 240)));
  } else if (time > Duration::zero()) {
    out.push_back("No recompile came" + warm_up + ".");
  }
  if (total.recompile_limit_reached) {
    out.emplace_back("The recompile limit was reached, so some code ran uncompiled.");
  }
}

void OnNetTime(const PrefixTotals& prefix, Sentences& out) {
  const double waiting = Share(prefix.Starved(), prefix.Net());
  if (waiting >= 0.1) {
    out.push_back(prefix.name + " waited for data for " + Percent(waiting) + " of its net time (" +
                  ShortTime(prefix.Starved()) + "): look at the loader.");
  }
  const double other = Share(prefix.time[Category::kOther], prefix.Net());
  if (other >= 0.1 && prefix.steps > 0) {
    out.push_back(prefix.name + " spent " + Percent(other) +
                  " of its net time outside steps and fetches.");
  }
  const double idle = Share(prefix.device_idle, prefix.device_busy + prefix.device_idle);
  if (idle >= 0.1 && prefix.device_busy > Duration::zero())
    out.push_back("The accelerator was idle for " + Percent(idle) + " of the time.");
  const double real = prefix.work[WorkKind::kTokens];
  const double padded = prefix.work[WorkKind::kPaddedTokens];
  if (real > 0 && real <= 0.9 * padded) {
    out.push_back(Percent(1 - real / padded) + " of the token positions in " + prefix.name +
                  " were padding.");
  }
}

void OnRate(const JobFigures& job, const PrefixTotals& prefix, Sentences& out) {
  const Measure measure = HeadlineMeasure(prefix);
  const std::string unit = " " + measure.name() + "/s";
  const double tare = Share(prefix.gross - prefix.Net(), prefix.gross);
  if (tare >= 0.01) {
    out.push_back(prefix.name + " ran at " + Rounded(*measure.Rate(prefix)) + unit +
                  " net. A stopwatch shows " + Rounded(*measure.Rate(prefix, Basis::kGross)) +
                  ", because " + Percent(tare) + " of its time was tare.");
  }
  const std::vector<Stretch> stretches = job.Stretches(prefix.name, measure);
  const std::size_t quarter = stretches.size() / 4;
  if (quarter < 3) return;
  const auto rate_from = [&](std::size_t first) {
    double amount = 0;
    double seconds = 0;
    for (std::size_t i = first; i < first + quarter; ++i) {
      amount += stretches[i].amount;
      seconds += Seconds(stretches[i].net);
    }
    return amount / seconds;
  };
  const double early = rate_from(0);
  const double late = rate_from(stretches.size() - quarter);
  if (late <= 0.9 * early) {
    out.push_back("The net rate fell by " + Percent(1 - late / early) + ", from " + Rounded(early) +
                  unit + " in the first quarter of the run to " + Rounded(late) + " in the last.");
  }
}

void OnOtherTare(const Snapshot& total, Sentences& out) {
  for (const auto& [category, what] : {std::pair(Category::kCheckpoint, "Checkpoints"),
                                       std::pair(Category::kPrepare, "Preparing the model")}) {
    const Duration time = InAllPrefixes(total, category);
    if (Share(time, total.wall) < 0.05) continue;
    out.push_back(what + (" took " + ShortTime(time)) + ", " + Percent(Share(time, total.wall)) +
                  " of the wall time.");
  }
}

void OnAttempts(const JobFigures& job, Sentences& out) {
  if (job.attempts.size() > 1) {
    out.push_back("The job had " + Count(std::ssize(job.attempts) - 1, "restart") +
                  ": it was down for " + ShortTime(job.Downtime()) + " and repeated " +
                  Count(job.RepeatedSteps(), "step") + ".");
  }
  std::int64_t unlogged = std::max<std::int64_t>(0, job.total.first_step);
  for (const AttemptFigures& attempt : job.attempts) unlogged += attempt.unlogged_steps;
  if (unlogged > 0) {
    out.push_back("The logs lack " + Count(unlogged, "step") +
                  " from before a resume, which the totals leave out.");
  }
  if (!job.total.finished) {
    out.push_back("The log has no end: the job is still running, or was killed at global step " +
                  Count(job.total.global_step) + " or soon after.");
  }
}

void OnRanks(const JobFigures& job, Sentences& out) {
  const WorldView* world = job.attempts.back().world.get();
  if (world != nullptr && world->lagging_in_data_wait) {
    out.push_back("Rank " + std::to_string(*world->lagging_in_data_wait) +
                  " waits for data far longer than the others, and so holds them up.");
  }
  if (world != nullptr && world->lagging_in_compile) {
    out.push_back("Rank " + std::to_string(*world->lagging_in_compile) +
                  " compiles far longer than the others, and so holds them up.");
  }
  for (std::size_t i = 0; i < job.attempts.size(); ++i) {
    world = job.attempts[i].world.get();
    const int missing = world == nullptr ? 0 : world->Count(RankState::kMissing);
    if (missing == 0) continue;
    out.push_back("The logs of " + Count(missing) + " of " +
                  Count(std::ssize(world->ranks), "rank") + " are missing" +
                  (job.attempts.size() > 1 ? " in attempt " + std::to_string(i + 1) : "") +
                  ", so the job's work and rates are too low.");
  }
}

void OnTrust(const JobFigures& job, Sentences& out) {
  const Snapshot& total = job.total;
  for (const PrefixTotals& prefix : total.prefixes) {
    for (const auto& [name, value] : prefix.scalars) {
      if (!std::isfinite(value)) {
        out.push_back("The last " + name + " of " + prefix.name + " is " + Shortest(value) + ".");
      }
    }
  }
  if (total.detectors.empty() && InAllPrefixes(total, Category::kCompile) == Duration::zero()) {
    out.emplace_back("No compile detector was watching, so any compile counts as net time.");
  }
  for (const auto& [backend, quality] : total.detectors) {
    if (quality == Quality::kExact) continue;
    out.push_back("The detector " + backend + " was " + std::string(Name(quality)) +
                  ", so compiles may be counted as net time.");
  }
  if (job.compiles.summed_pieces() > 0) {
    out.push_back("The log has " + Count(job.compiles.summed_pieces(), "piece") +
                  " of tare only as sums, having met its size limit or a full disk.");
  }
  if (const std::int64_t lost = total.errors[ErrorKind::kQueueOverflow]; lost > 0) {
    out.push_back(
        Count(lost, "event") +
        " came too fast to be logged, so the list and the count of recompiles lack some.");
  }
}

}  // namespace

std::vector<std::string> Findings(const JobFigures& job) {
  Sentences out;
  const PrefixTotals* main = MainPrefix(job.total);
  if (main != nullptr) OnRate(job, *main, out);
  for (const std::string& doubt : Doubts(job.total)) out.push_back(doubt);
  OnCompiles(job, out);
  OnOtherTare(job.total, out);
  if (main != nullptr) OnNetTime(*main, out);
  OnRanks(job, out);
  OnAttempts(job, out);
  OnTrust(job, out);
  return out;
}

}  // namespace steptare::reports
