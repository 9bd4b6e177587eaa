// What the rules of findings share. docs/findings.md states them, with their thresholds.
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

// What to change (advice.cc).
// Whether the wait is no more than it takes to receive a batch from a worker, about 2 ms.
bool IsHandOver(const Snapshot& job, const PrefixTotals& prefix, double waited);
std::string DataWaitAdvice(const Snapshot& job, const PrefixTotals& prefix, double waited);
std::string RecompileAdvice(const Snapshot& job);
// Fused, it takes a third of the time on a CPU.
bool IsUnfusedAdam(const Snapshot& job);
std::string OptimizerAdvice(const Snapshot& job);
std::string ContentionAdvice(const Snapshot& job);

// For a view whose table has the doubts.
std::vector<Finding> FindingsButDoubts(const Snapshot& snapshot);

// Such as "3 min, or 0.4 device-hours", and that with the code and the gain.
std::string PriceText(const Finding& finding);
std::string FindingTitle(const Finding& finding);
std::string FindingsJson(const std::vector<Finding>& findings);

}  // namespace steptare::internal
