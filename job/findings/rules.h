// What the rules of findings share. docs/rules.md states them, with their thresholds.
#pragma once

#include <string>
#include <vector>

#include "steptare/finding.h"
#include "steptare/world_view.h"

namespace steptare::internal {

void AddPriced(const Snapshot& job, std::vector<Finding>& out);
void AddUnpriced(const Snapshot& job, std::vector<Finding>& out);

// Empty if the set-up lacks it.
std::string SetupOf(const Snapshot& job, const std::string& key);

// Zero for a name that is not there.
inline double SecondsUnder(const TimeByName& times, const std::string& name) {
  return times.contains(name) ? Seconds(times.at(name)) : 0;
}

// What gains and shares are over: all but the net time outside every phase.
double SecondsInPhases(const Snapshot& job);

// Slow modes (settings.cc). The words are the text and the advice; empty for an unknown name.
std::pair<std::string, std::string> SettingWords(std::string_view name);
// Those that have no finding yet.
void AddSettings(const Snapshot& job, std::vector<Finding>& out);

// Steps that take longer as the run goes on (slowing.cc).
struct Slowing {
  double factor = 1;
  double seconds = 0;
};
Slowing SlowingOf(const PrefixTotals& prefix);

// What to change (advice.cc).
struct Loading {
  double waited = 0;
  // Shares of that, if there are samples enough: the loader wanted a core, and a worker was busy.
  std::optional<double> computing;
  std::optional<double> in_workers;
};
// Whether the wait is for a batch to come over from a worker that has made it already.
bool IsHandOver(const Snapshot& job, const PrefixTotals& prefix, const Loading& loading);
// Whether most of the wait is for the first batch of each pass.
bool WaitsAtEachPass(const PrefixTotals& prefix);
std::string DataWaitAdvice(const Snapshot& job, const PrefixTotals& prefix, const Loading& loading);
// Fused, it takes a third of the time on a CPU.
bool IsUnfusedAdam(const Snapshot& job);
std::string OptimizerAdvice(const Snapshot& job);
std::string ContentionAdvice(const Snapshot& job);
std::int64_t ReductionsPerStep(const PrefixTotals& prefix);
std::string CommunicationAdvice(const Snapshot& job, const PrefixTotals& prefix);
std::string CollectorAdvice(const Snapshot& job);
std::string CheckpointAdvice(const Snapshot& job);
std::string EvaluationAdvice(const Snapshot& job);
std::string SkippingAdvice(const Snapshot& job);

// For a view whose table has the doubts.
std::vector<Finding> FindingsButDoubts(const Snapshot& snapshot);

// Such as "3 min, or 0.4 device-hours", and that with the code and the gain.
std::string PriceText(const Finding& finding);
std::string FindingTitle(const Finding& finding);
std::string FindingsJson(const std::vector<Finding>& findings);

}  // namespace steptare::internal
