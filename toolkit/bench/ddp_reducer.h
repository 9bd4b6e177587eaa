// Makes the reducer of DistributedDataParallel, with that class's defaults. Its constructor is
// private interface, which has gained arguments in several releases.
#pragma once

#include <algorithm>
#include <memory>
#include <torch/csrc/distributed/c10d/reducer.hpp>
#include <type_traits>

#include "steptare/module_bench.h"

namespace steptare::internal {

template <typename Reducer, typename... Arguments>
std::shared_ptr<Reducer> ConstructReducer(const Arguments&... arguments) {
  using Caps = std::vector<std::int64_t>;
  if constexpr (std::is_constructible_v<Reducer, Arguments..., bool, bool, Caps>) {
    return std::make_shared<Reducer>(arguments..., false, false, Caps());
  } else if constexpr (std::is_constructible_v<Reducer, Arguments..., bool, bool>) {
    return std::make_shared<Reducer>(arguments..., false, false);
  } else {
    return std::make_shared<Reducer>(arguments...);
  }
}

// Null if no parameter takes a gradient.
inline std::shared_ptr<c10d::Reducer> MakeReducer(
    const ModuleParts& module, const c10::intrusive_ptr<c10d::ProcessGroup>& group) {
  std::vector<at::Tensor> parameters;
  std::vector<bool> sparse;
  std::unordered_map<std::size_t, std::string> names;
  for (const ModuleParts::Entry& entry : module.parameters) {
    if (!entry.tensor.requires_grad()) continue;
    names[parameters.size()] = entry.name;
    parameters.push_back(entry.tensor);
    sparse.push_back(entry.sparse_gradient);
  }
  if (parameters.empty()) return nullptr;
  auto buckets = std::get<0>(c10d::compute_bucket_assignment_by_size(
      parameters, {c10d::kDefaultFirstBucketBytes, c10d::kDefaultBucketBytesCap}, sparse));
  // Gradients arrive from the last layer to the first.
  std::ranges::reverse(buckets);
  return ConstructReducer<c10d::Reducer>(
      parameters, buckets, group, sparse, std::int64_t{c10d::kDefaultBucketBytesCap},
      /*find_unused_parameters*/ false, /*gradient_as_bucket_view*/ false, names,
      std::int64_t{c10d::kDefaultFirstBucketBytes});
}

}  // namespace steptare::internal
