// Tensors that are spread over ranks, and the part of one that a rank holds. Plain values.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace steptare {

// One axis of the grid of ranks, and what it does to a tensor.
struct MeshAxis {
  int64_t ranks = 1;
  int64_t index = 0;  // This rank's place on the axis.
  // The dimension that the axis splits as torch.chunk does. Without one, it replicates.
  std::optional<int64_t> split;
};

// A tensor as one rank sees it: the counterpart of Python's DTensor.
struct DistributedTensor {
  // A plain tensor is its own only shard.
  DistributedTensor(at::Tensor whole)
      : local(std::move(whole)), global_shape(local.sizes().vec()) {}
  DistributedTensor(at::Tensor local, std::vector<int64_t> global_shape, std::vector<MeshAxis> mesh)
      : local(std::move(local)), global_shape(std::move(global_shape)), mesh(std::move(mesh)) {}

  at::Tensor local;
  std::vector<int64_t> global_shape;
  std::vector<MeshAxis> mesh;
};

// Where a rank's part lies in the whole. A size may be zero.
struct ReplicaAndIndices {
  int64_t replica = 0;  // Counts the ranks that hold this same part, from 0.
  std::vector<int64_t> offsets;
  std::vector<int64_t> sizes;

  bool operator==(const ReplicaAndIndices&) const = default;
};

// A rank's part of a tensor, with all that is needed to put it back.
struct Shard {
  at::Tensor data;
  std::vector<int64_t> offsets;
  std::vector<int64_t> global_shape;
  int64_t replica = 0;
};

}  // namespace steptare
