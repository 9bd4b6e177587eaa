// Copies state to the CPU in one batch. A Staging belongs to one thread at a time; the copies that
// it returns belong to the caller, may go to any thread and may outlive it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "steptare/shard.h"
#include "steptare/state_dict.h"

namespace steptare {

struct StagingOptions {
  // The most page-locked memory to hold for copies from an accelerator. The rest is pageable.
  size_t pinned_limit = size_t{8} << 30;
};

// The memory that copies land in. Keep one for each state that is copied again and again: a buffer
// is reused once nothing refers to the copy in it, and never before.
class Staging {
 public:
  explicit Staging(StagingOptions options = {});
  ~Staging();
  Staging(Staging&&) noexcept;
  Staging& operator=(Staging&&) noexcept;

  // Starts every copy, then waits once for each device. Tied tensors are copied once and stay tied.
  std::vector<at::Tensor> Copy(const std::vector<at::Tensor>& tensors);
  // The part of Copy that reads the tensors. Its result makes the copies' tensors, on any thread.
  std::function<std::vector<at::Tensor>()> Fill(const std::vector<at::Tensor>& tensors);

  // The size of all buffers, free or still held, and of the page-locked memory under them.
  size_t bytes() const;
  size_t pinned_bytes() const;

 private:
  class Pool;
  std::unique_ptr<Pool> pool_;
};

// Where each local part lies. Copies nothing. Throws std::invalid_argument if a mesh is impossible
// or gives this rank another shape than that of its tensor.
std::vector<ReplicaAndIndices> ShardReplicaAndIndices(
    const std::vector<DistributedTensor>& tensors);

// A CPU copy of each local part. Without a staging, the memory is fresh.
std::vector<Shard> LocalShards(const std::vector<DistributedTensor>& tensors,
                               Staging* staging = nullptr);

// A CPU copy of the state, in which each distributed tensor has become a Shard.
StateDict ShardedCpuStateDict(StateDict state, Staging* staging = nullptr);

// Joins the states of all ranks: shards become whole tensors, and all else is the first state's.
// Throws std::invalid_argument unless the shards cover each tensor exactly.
StateDict Assemble(const std::vector<StateDict>& ranks);

}  // namespace steptare
