// Prepares a model for training in linear time: one index of its modules serves every pass and
// every graph node. Call it on the loop's thread, while nothing else uses the model.
#pragma once

#include <c10/core/ScalarType.h>

#include <functional>
#include <iosfwd>
#include <string>
#include <vector>

#include "steptare/census.h"
#include "steptare/module_index.h"

namespace steptare {

class Run;

// A pass sets any of three parts. Prepare runs every `check`, then walks the graph once for every
// `visit`, then runs each `apply` in order; so a pass that refuses leaves the model as it was.
struct Pass {
  std::function<void(const ModuleIndex&)> check;
  std::function<void(const ModuleIndex&, const GraphNode&)> visit;
  std::function<void(const ModuleIndex&)> apply;
};

struct PrepareOptions {
  Run* run = nullptr;              // Where the time is booked, as `prepare`.
  std::string method = "forward";  // The graph that passes visit.
};

// Changes the model in place, and returns the index that the passes were given.
ModuleIndex Prepare(torch::nn::Module& model, const std::vector<Pass>& passes,
                    const PrepareOptions& options = {});
ModuleIndex Prepare(torch::jit::Module& model, const std::vector<Pass>& passes,
                    const PrepareOptions& options = {});

// In a pattern, `*` is any text, dots included, and `?` is one character. It selects the tensors
// whose dotted name it matches, and all tensors in the modules whose name it matches. One that
// selects nothing makes Prepare throw std::invalid_argument, with near matches.

// Stops the training of the selected parameters, and drops their gradients.
Pass Freeze(std::string pattern);

// Casts the selected floating-point parameters and buffers in place, so that ties hold.
Pass Cast(std::string pattern, at::ScalarType type);

// Counts the model as the passes before it leave it. `census` and `out` must outlive the pass.
Pass TakeCensus(Census& census);
Pass PrintCensus(std::ostream& out);

}  // namespace steptare
