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

// A tensor of a module's output that has a gradient.
struct Output {
  bool named_loss = false;
  bool scalar = false;
};
// The one whose mean is the loss: the first that is named `loss`, or else the first scalar. Empty
// where the loss is the sum of all their mean squares. Throws std::runtime_error if there are none.
std::optional<std::size_t> OwnLoss(const std::vector<Output>& outputs);

}  // namespace steptare::internal
