// A state that has been copied to the CPU. Making the copy's tensors takes as long as copying small
// ones, so it is left to whoever takes the state, on any thread.
#pragma once

#include <functional>
#include <vector>

#include "steptare/cpu_state.h"

namespace steptare::internal {

class DeferredState {
 public:
  DeferredState(StateDict state, Staging& staging);

  StateDict Take() &&;

 private:
  StateDict state_;  // Without its tensors.
  std::vector<at::Tensor> sources_;
  std::function<std::vector<at::Tensor>()> copies_;
};

}  // namespace steptare::internal
