// The flat keys of a snapshot, such as `train_samples_per_second`. Pure functions.
#pragma once

#include "account/snapshot/cost.h"

namespace steptare::internal {

using SummaryValues = std::map<std::string, double, std::less<>>;

SummaryValues SummaryOf(const Snapshot& snapshot);

// The name that `prefix` takes in the keys, after those in `taken`: its own, unless a key would
// collide (as `train_gross` does with `train`), in which case a number is appended.
std::string SummaryName(std::string_view prefix, const std::vector<std::string>& taken);

// As `cost` and `device_hours`, with that ending.
void AddCost(const std::optional<Cost>& cost, const std::string& ending, SummaryValues& values);

}  // namespace steptare::internal
