// From options to the list of cases. Pure functions.
#pragma once

#include <string>
#include <vector>

#include "steptare/bench_options.h"

namespace steptare::internal {

// What can be done with one kind of model.
struct ModelKind {
  std::string description;  // For messages: "a TorchScript module".
  std::vector<BenchMode> modes;
  bool trains = true;
};

// Cases that differ only in mode are neighbours, eager first, so that they run under like
// conditions. Throws std::invalid_argument for a bad option, or one that does not apply to `kind`.
std::vector<BenchCase> PlanCases(const BenchOptions& options, const ModelKind& kind);

}  // namespace steptare::internal
