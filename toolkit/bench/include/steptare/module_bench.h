// Benchmarks the modules that a factory makes, each case in new processes:
//
//   std::cout << steptare::BenchmarkModule(
//       [](std::int64_t batch_size) {
//         return steptare::NativeModel(torch::nn::Linear(64, 64), torch::randn({batch_size, 64}));
//       },
//       {.batch_sizes = {8, 64}});
//
// Each rank is this program, started again with the same arguments. It runs as far as this call,
// which there does the rank's work and exits. So call it early in main(), from one thread, with the
// same options each time the program starts. In a rank, earlier calls return an empty report.
#pragma once

#include <ATen/core/ivalue.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "steptare/bench_report.h"

namespace c10d {
class Backend;
class ProcessGroup;
class Store;
}  // namespace c10d

namespace steptare {

// Returns a tensor, or tuples, lists and dictionaries of them.
using Forward = std::function<c10::IValue(const std::vector<at::Tensor>& inputs)>;

// A torch::nn module and the arguments of one step. It runs eagerly.
struct NativeModel {
  template <typename Impl, std::same_as<at::Tensor>... Inputs>
  NativeModel(torch::nn::ModuleHolder<Impl> holder, Inputs... tensors)
      : module(holder.ptr()),
        forward([impl = holder.ptr()](const std::vector<at::Tensor>& moved) {
          return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
            return c10::IValue(impl->forward(moved[kIndex]...));
          }(std::index_sequence_for<Inputs...>());
        }),
        inputs{std::move(tensors)...} {}
  // For a module that is called in some other way.
  NativeModel(std::shared_ptr<torch::nn::Module> module, Forward forward,
              std::vector<at::Tensor> inputs)
      : module(std::move(module)), forward(std::move(forward)), inputs(std::move(inputs)) {}

  std::shared_ptr<torch::nn::Module> module;
  Forward forward;
  std::vector<at::Tensor> inputs;
};

// It runs as TorchScript, and for the eager mode with the executor's optimisation off.
struct ScriptModel {
  torch::jit::Module module;
  std::vector<at::Tensor> inputs;
};

// An AOTInductor package, for inference. Its loading counts as its compile.
struct PackagedModel {
  std::filesystem::path path;
  std::vector<at::Tensor> inputs;
};

// A module of any kind, as a sharding sees it. Tied tensors are listed once.
struct ModuleParts {
  struct Entry {
    std::string name;
    // Shared with the module: set_data() on it changes the module.
    at::Tensor tensor;
    bool sparse_gradient = false;
  };

  std::vector<Entry> parameters;
  std::vector<Entry> buffers;
  Forward forward;
};

// Where this process stands.
struct Placement {
  int rank = 0;
  int world_size = 1;
  c10::Device device = c10::kCPU;
  bool training = false;
  const c10::intrusive_ptr<c10d::ProcessGroup>& group;
};

// Is given the module on the CPU or on `meta`, at every world size. It may cut tensors down and
// wrap `forward`. What it leaves behind is moved to the device afterwards.
using Sharding = std::function<void(ModuleParts& module, const Placement& placement)>;

// A whole copy on each rank, with gradients averaged by the reducer of torch's
// DistributedDataParallel. One rank keeps the module as it is.
void Replicate(ModuleParts& module, const Placement& placement);

// Moves each tensor in place. One on `meta` gets small random values, or zeros if it is a buffer.
void MoveTo(ModuleParts& module, c10::Device device);

struct ModuleBenchOptions {
  enum class Optimizer { kSgd, kAdamW };

  Sharding sharding = Replicate;
  Optimizer optimizer = Optimizer::kSgd;
  // Makes the ranks' backend, such as a ProcessGroupNCCL. By default gloo, on the loopback.
  std::function<c10::intrusive_ptr<c10d::Backend>(const c10::intrusive_ptr<c10d::Store>& store,
                                                  int rank, int world_size)>
      backend;
};

template <typename Model>
using ModelFactory = std::function<Model(std::int64_t batch_size)>;

// The factory is called in the ranks alone. A case that fails is reported, and the rest still run.
// Throws std::invalid_argument for a bad option, or a module on neither the CPU nor `meta`.
BenchReport BenchmarkModule(const ModelFactory<NativeModel>& factory, BenchOptions options = {},
                            const ModuleBenchOptions& how = {});
BenchReport BenchmarkModule(const ModelFactory<ScriptModel>& factory, BenchOptions options = {},
                            const ModuleBenchOptions& how = {});
BenchReport BenchmarkModule(const ModelFactory<PackagedModel>& factory, BenchOptions options = {},
                            const ModuleBenchOptions& how = {});

}  // namespace steptare
