#include "job/findings/remarks.h"

#include <algorithm>
#include <cmath>

#include "base/text/format.h"
#include "base/text/wording.h"

namespace steptare::internal {
namespace {

using Sentences = std::vector<std::string>;

double Fraction(Duration part, Duration whole) {
  return whole > Duration::zero() ? Seconds(part) / Seconds(whole) : 0;
}

// `all` is the sum of the prefixes.
void OnCompiles(const Job& job, const PrefixTotals& all, Sentences& out) {
  const Duration time = all.time[Category::kCompile];
  if (time > Duration::zero()) {
    out.push_back(Format("Compiling took {}, {} of the wall time.", ShortTime(time),
                         Percent(Fraction(time, job.total.wall))));
  }
  if (const std::string reason = job.compiles.CommonestReason(); all.recompiles > 0) {
    out.push_back(Format("{} cost {}.{}{}", Count(all.recompiles, "recompile"),
                         ShortTime(all.recompile_time),
                         reason.empty() ? "" : " The commonest reason: ", ValidUtf8(reason, 240)));
  }
}

void OnNetTime(const PrefixTotals& prefix, Sentences& out) {
  const double other = Fraction(prefix.time[Category::kOther], prefix.Net());
  if (other >= 0.1 && prefix.steps > 0 &&
      prefix.time[Category::kOther] >= std::chrono::milliseconds(250)) {
    out.push_back(Format("{} spent {} of its net time neither in a step nor waiting for data.",
                         prefix.name, Percent(other)));
  }
}

// The kernel kills without a word, and the last reading is some seconds older than that.
std::string MemoryHint(const Job& job) {
  const std::vector<Snapshot>& readings = job.attempts.back().readings;
  const AmountByName& memory = readings.back().memory;
  if (!memory.contains("available") || !memory.contains("limit")) return "";
  const double left = memory.at("available");
  double fall = 0;  // In 10 s.
  if (readings.size() > 1 && readings.end()[-2].memory.contains("available")) {
    const Snapshot& before = readings.end()[-2];
    fall =
        (before.memory.at("available") - left) * 10 / Seconds(readings.back().wall - before.wall);
  }
  if (left > std::max(memory.at("limit") / 10, fall)) return "";
  return Format(
      "Only {} of its {} of memory were left, so the kernel may have killed it for using too much.",
      Bytes(left), Bytes(memory.at("limit")));
}

void OnAttempts(const Job& job, Sentences& out) {
  if (job.attempts.size() > 1) {
    const Goodput spent = job.Spent();
    out.push_back(Format("The job had {}: it was down for {} and repeated {}.",
                         Count(std::ssize(job.attempts) - 1, "restart"), ShortTime(spent.downtime),
                         Count(spent.repeated_steps, "step")));
    out.push_back(
        Format("Of the {} that passed, {} made lasting progress. Downtime cost {}, start-up {} and "
               "repeated steps {}.",
               ShortTime(spent.elapsed), Percent(Fraction(spent.lasting, spent.elapsed)),
               ShortTime(spent.downtime), ShortTime(spent.startup), ShortTime(spent.repeated)));
  }
  std::int64_t unlogged = std::max<std::int64_t>(0, job.total.first_step);
  for (const AttemptFigures& attempt : job.attempts) unlogged += attempt.unlogged_steps;
  if (unlogged > 0) {
    out.push_back("The logs lack " + Count(unlogged, "step") +
                  " from before a resume, which the totals leave out. Attempts with one run_id "
                  "(--run-id, STEPTARE_RUN_ID) are always joined.");
  }
  const Snapshot& total = job.total;
  if (total.outcome == Outcome::kRunning) out.emplace_back("The job is still running.");
  if (total.outcome == Outcome::kKilled) {
    out.push_back(
        "The log stops without an end record, and the process that wrote it is gone: it was killed "
        "at global step " +
        Count(total.global_step) + " or soon after.");
    if (const std::string hint = MemoryHint(job); !hint.empty()) out.push_back(hint);
  }
  // On a job's own page the id is its name, and there may be no log.
  if (total.outcome != Outcome::kRunning && total.outcome != Outcome::kFinished &&
      job.id != total.identity.run) {
    out.push_back(
        Format("To make sure that a resume is counted with this run, start it with "
               "STEPTARE_RUN_ID set to {}",
               job.id));
  }
}

void OnRanks(const Job& job, Sentences& out) {
  const WorldView* world = job.attempts.back().world.get();
  if (world != nullptr && world->lagging_in_data_wait) {
    out.push_back(Format("Rank {} waits for data far longer than the others, and so holds them up.",
                         *world->lagging_in_data_wait));
  }
  if (world != nullptr && world->lagging_in_compile) {
    out.push_back(Format("Rank {} compiles far longer than the others, and so holds them up.",
                         *world->lagging_in_compile));
  }
  for (std::size_t i = 0; i < job.attempts.size(); ++i) {
    world = job.attempts[i].world.get();
    const int missing = world == nullptr ? 0 : world->Count(RankState::kMissing);
    if (missing == 0) continue;
    out.push_back(
        Format("The logs of {} of {} are missing{}, so the job's work and rates are too low.",
               Count(missing), Count(std::ssize(world->ranks), "rank"),
               job.attempts.size() > 1 ? " in attempt " + std::to_string(i + 1) : ""));
  }
}

void OnTrust(const Job& job, const PrefixTotals& all, Sentences& out) {
  const Snapshot& total = job.total;
  for (const PrefixTotals& prefix : total.prefixes) {
    for (const auto& [name, value] : prefix.scalars) {
      if (!std::isfinite(value)) {
        out.push_back(Format("The last {} of {} is {}.", name, prefix.name, Shortest(value)));
      }
    }
  }
  if (total.detectors.empty() && all.time[Category::kCompile] == Duration::zero()) {
    out.emplace_back("No compile detector was watching, so any compile counts as net time.");
  }
  for (const auto& [backend, quality] : total.detectors) {
    if (quality == Quality::kExact) continue;
    out.push_back(Format("The detector {} was {}, so compiles may be counted as net time.", backend,
                         Name(quality)));
  }
  if (job.compiles.summed_pieces() > 0) {
    out.push_back(
        "The log reached its size limit or the disk was full, so it has only totals for " +
        Count(job.compiles.summed_pieces(), "piece") +
        " of tare, such as compiles and checkpoints.");
  }
  if (const std::int64_t lost = total.errors[ErrorKind::kQueueOverflow]; lost > 0) {
    out.push_back(Count(lost, "event") +
                  " came too fast to be logged, so the list of compiles lacks some.");
  }
}

}  // namespace

std::vector<std::string> Remarks(const Job& job) {
  Sentences out;
  const Snapshot whole = Folded(job.total);
  PrefixTotals all;
  for (const PrefixTotals& prefix : job.total.prefixes) all += prefix;
  OnCompiles(job, all, out);
  if (const PrefixTotals* main = MainPrefix(whole)) OnNetTime(*main, out);
  OnRanks(job, out);
  OnAttempts(job, out);
  OnTrust(job, all, out);
  return out;
}

}  // namespace steptare::internal
