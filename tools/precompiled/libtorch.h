// What most sources that use libtorch include. The build and the lint each parse it once for all.
#include <ATen/core/Tensor.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>
#include <torch/optim/adam.h>
