// libtorch's accelerator, for a run. Linking this target is enough: each run then fences and times
// each device from the moment that the process has a context on it. For the loop's thread.
#pragma once

#include <memory>

#include "steptare/device.h"

namespace at {
class Tensor;
}

namespace steptare {

// Null if this libtorch has no accelerator.
std::shared_ptr<Device> TorchDevice();

// A one-element tensor as work or as a scalar, with no wait for the device:
//
//   run.Add(steptare::WorkKind::kTokens, steptare::Later(mask.sum()));
//   run.Record("loss", steptare::Later(loss));
//
// It never throws: a tensor that cannot be read is counted as an error by the run.
std::unique_ptr<LateValue> Later(const at::Tensor& value);

}  // namespace steptare
