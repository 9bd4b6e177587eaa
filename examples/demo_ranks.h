// Makes the demo a synchronous data-parallel job when it is started as several ranks. They average
// their gradients through a TCPStore at MASTER_ADDR and MASTER_PORT, which torchrun or else rank 0
// hosts; without MASTER_ADDR each trains alone. A real job would use a process group, which is the
// same to the account.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace at {
class Tensor;
}

namespace demo {

class Ranks {
 public:
  // Waits for the store, if there is to be one.
  explicit Ranks(std::pair<int, int> rank_and_size);
  ~Ranks();

  bool leads() const { return rank_ == 0; }
  bool in_step() const { return link_ != nullptr; }
  // The number of this rank's batch in a step. No two ranks get the same.
  std::int64_t Batch(std::int64_t step) const { return (std::int64_t{rank_} << 32) + step; }

  // Returns when every rank has called it.
  void AverageGradients(const std::vector<at::Tensor>& parameters);

 private:
  struct Link;
  int rank_;
  int size_;
  std::int64_t exchanges_ = 0;
  std::unique_ptr<Link> link_;
};

}  // namespace demo
