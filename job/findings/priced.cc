// The causes that have a price. Each takes its seconds out of what the later ones can still charge.
#include <algorithm>

#include "account/snapshot/headline.h"
#include "base/text/format.h"
#include "base/text/wording.h"
#include "job/findings/bill.h"
#include "job/findings/compiling.h"
#include "job/findings/rules.h"

namespace steptare::internal {
namespace {

void ChargePreparing(Bill& bill) {
  const Snapshot& job = bill.job;
  auto [seconds, prefix] = SumOver(job, [](auto& of) { return of.time[Category::kPrepare]; });
  seconds -= Seconds(job.profiling);
  if (seconds < 2 * kFloor) return;
  if (Seconds(job.compiler_start) > seconds / 2) {
    bill.Charge(
        "prepare", *prefix, seconds, 0.2,
        Format(
            "Preparing took {}, mostly in the call of torch.compile(), which imports the compiler.",
            bill.Share(seconds)),
        "It is paid at each start, whatever the cache has: run longer, or do not compile a run "
        "this short.");
    return;
  }
  const auto prepares = [](const ChargedStack& stack) { return stack.IsIn(Category::kPrepare); };
  const Price loading = bill.profile.PriceOf([&](const ChargedStack& stack) {
    return prepares(stack) && (stack.Has(kLoaderMark) || stack.Has(kWorkerMark));
  });
  const bool skips = job.first_step > 0 && loading.seconds > seconds / 2;
  bill.Charge(
      "prepare", *prefix, seconds, 0.2,
      (skips ? Format("To resume at step {}, it read and skipped the batches that were done "
                      "already. That took {}.",
                      Count(job.first_step), bill.Share(seconds))
             : Format("Preparing took {}.", bill.Share(seconds))) +
          LinesOf(bill.profile, prepares),
      skips ? SkippingAdvice(job)
            : "It is paid at each start: keep its result on disk, or do it once for all ranks.");
}

}  // namespace

std::string Bill::Share(double seconds) const {
  return Percent(seconds / in_phases) + " of the time in phases";
}

double Bill::Charge(const char* code, const PrefixTotals& prefix, double seconds, double least,
                    std::string text, std::string advice) {
  if (!(seconds >= kFloor && seconds >= least * in_phases)) return 0;
  if (prefix.doubts.contains("runtime")) text += " The time of " + prefix.name + " is in doubt.";
  findings.push_back({code, prefix.name, seconds,
                      in_phases / std::max(in_phases - seconds, in_phases / 1000), std::move(text),
                      std::move(advice)});
  return seconds;
}

double SecondsInPhases(const Snapshot& job) {
  Duration time{};
  for (const PrefixTotals& prefix : job.prefixes)
    time += prefix.gross - prefix.Nested() - (prefix.name == kNoPrefix ? prefix.Net() : Duration{});
  return Seconds(time);
}

void AddPriced(const Snapshot& job, std::vector<Finding>& out) {
  const PrefixTotals* main = MainPrefix(job);
  if (main == nullptr) return;
  Bill bill{job, out};
  ChargeCompiles(bill);
  ChargePreparing(bill);
  const auto [saving, saved] =
      SumOver(job, [](auto& of) { return of.time[Category::kCheckpoint]; });
  bill.Charge("checkpoint", *saved, saving, 0.1,
              "Checkpoints held the loop up for " + bill.Share(saving) + ".",
              CheckpointAdvice(job));
  for (const PrefixTotals& prefix : job.prefixes) {
    if (prefix.name == kNoPrefix) continue;
    const double left = ChargeNet(bill, prefix, &prefix == main);
    if (!IsEvaluation(prefix) || IsEvaluation(*main)) continue;
    bill.Charge(
        "eval", prefix, left, 0.2,
        Format("{} took {}, in {}.", prefix.name, bill.Share(left), Count(prefix.steps, "step")),
        EvaluationAdvice(job));
  }
}

}  // namespace steptare::internal
