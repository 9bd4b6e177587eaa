// scenarios NAME [PATH]: runs one benchmark through the C++ interface and prints its JSON.
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "steptare/module_bench.h"

namespace {

using steptare::BenchmarkModule;
using steptare::BenchOptions;
using steptare::BenchReport;
using steptare::BenchTask;
using steptare::ModuleParts;
using steptare::NativeModel;
using steptare::Placement;
using Tensors = std::vector<at::Tensor>;

struct LookupImpl : torch::nn::Module {
  torch::nn::Embedding table = register_module(
      "table", torch::nn::Embedding(torch::nn::EmbeddingOptions(100, 8).sparse(true)));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 2));
  at::Tensor forward(const at::Tensor& ids) { return head(table(ids)); }
};
TORCH_MODULE(Lookup);

// Each process has other weights and other data.
NativeModel OwnLookup(std::int64_t batch_size) {
  at::manual_seed(getpid());
  Lookup lookup;
  lookup->head->bias.detach().fill_(1e4);  // For updates large enough to see.
  return {lookup, at::randint(100, {batch_size}, at::kLong)};
}

// A parameter that is made on `device`, as a module for a large model would.
NativeModel Scale(std::int64_t batch_size, const at::Tensor& weight) {
  const auto module = std::make_shared<torch::nn::Module>();
  module->register_parameter("weight", weight);
  return {module,
          [weight](const Tensors& inputs) { return c10::IValue(inputs[0].matmul(weight)); },
          {at::ones({batch_size, 4})}};
}

BenchReport RunScenario(const std::string& name, const std::string& path) {
  BenchOptions options{.device = "cpu", .threads = 1, .min_steps = 10, .min_time = {}};
  const auto note = [&](const Placement& placement) {
    return std::ofstream(
        path + "/" + std::to_string(placement.world_size) + "." + std::to_string(placement.rank),
        std::ios::app);
  };
  if (name == "replicated") {
    options.tasks = {BenchTask::kTraining};
    options.world_sizes = {2};
    options.log_dir = path + "/logs";
    const auto sharding = [&](ModuleParts& module, const Placement& placement) {
      steptare::Replicate(module, placement);
      module.forward = [&, forward = module.forward](const Tensors& inputs) {
        note(placement) << std::hexfloat << module.parameters[0].tensor.sum().item<double>() << " "
                        << module.parameters[1].tensor.sum().item<double>() << "\n";
        return forward(inputs);
      };
    };
    return BenchmarkModule(OwnLookup, options, {.sharding = sharding});
  }
  if (name == "columns") {
    options.tasks = {BenchTask::kTraining};
    options.world_sizes = {1, 2};
    const auto sharding = [&](ModuleParts& module, const Placement& placement) {
      const at::Tensor weight = module.parameters[0].tensor;
      note(placement) << weight.device() << weight.sizes() << "\n";
      weight.set_data(weight.detach().chunk(placement.world_size, 1)[placement.rank].clone());
      module.forward = [&, weight, forward = module.forward](const Tensors& inputs) {
        note(placement) << weight.device() << weight.sizes() << "\n";
        return forward(inputs);
      };
    };
    return BenchmarkModule(
        [](std::int64_t size) { return Scale(size, at::empty({4, 6}, at::kMeta)); }, options,
        {sharding, steptare::ModuleBenchOptions::Optimizer::kAdamW});
  }
  options.tasks = {BenchTask::kInference};
  if (name == "elsewhere") {
    // A tensor with no storage can claim a device that this machine lacks.
    const at::Tensor weight(c10::make_intrusive<c10::TensorImpl>(
        c10::DispatchKeySet(c10::DispatchKey::CUDA), caffe2::TypeMeta::Make<float>(),
        c10::Device("cuda:0")));
    return BenchmarkModule([&](std::int64_t size) { return Scale(size, weight); }, options);
  }
  if (name == "package") {
    return BenchmarkModule(
        [&](std::int64_t size) { return steptare::PackagedModel{path, {at::ones({size, 4})}}; },
        options);
  }
  // The second benchmark of this program, whose first case throws and whose second aborts.
  const auto factory = [](std::int64_t size) {
    if (size == 2) std::abort();
    return Scale(size, at::ones({size == 1 ? 5 : 4, 6}));
  };
  BenchmarkModule(factory, options);
  options.batch_sizes = {1, 2, 3};
  return BenchmarkModule(factory, options);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const BenchReport report = RunScenario(argc > 1 ? argv[1] : "", argc > 2 ? argv[2] : "");
    std::cout << report.Json();
    return report.ExitStatus();
  } catch (const std::invalid_argument& error) {
    std::cerr << error.what() << "\n";
    return 2;
  }
}
