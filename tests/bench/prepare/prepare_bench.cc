// How Prepare grows with the model, and the index against listing the modules for each node.
#include <ATen/ops/ones.h>
#include <torch/nn/module.h>

#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "steptare/prepare.h"
#include "tests/bench/targets.h"

namespace {

namespace jit = torch::jit;
namespace nn = torch::nn;

using steptare::bench::Median;
using steptare::bench::Milliseconds;
using steptare::bench::Targets;

constexpr int kLayers = 9;  // With their block, they make ten modules.

jit::Module ScriptModel(int modules) {
  const auto chain = [](const char* type, int count, const auto& make_child) {
    jit::Module parent(type);
    std::string code = "def forward(self, x):\n";
    for (int i = 0; i < count; ++i) {
      const std::string name = "m" + std::to_string(i);
      parent.register_module(name, make_child());
      code += "  x = self." + name + ".forward(x)\n";
    }
    parent.define(code + "  return x\n");
    return parent;
  };
  const jit::Module block = chain("Block", kLayers, [] {
    jit::Module layer("Layer");
    layer.register_parameter("weight", at::ones({4, 4}).requires_grad_(), false);
    layer.define("def forward(self, x):\n  return torch.relu(torch.matmul(x, self.weight))\n");
    return layer;
  });
  // As in a scripted model, equal blocks share their code and nothing else.
  return chain("Model", modules / (kLayers + 1), [&] { return block.deepcopy(); });
}

std::shared_ptr<nn::Module> EagerModel(int modules) {
  auto model = std::make_shared<nn::Module>();
  for (int i = 0; i < modules / (kLayers + 1); ++i) {
    const auto block =
        model->register_module("m" + std::to_string(i), std::make_shared<nn::Module>());
    for (int j = 0; j < kLayers; ++j) {
      block->register_module("m" + std::to_string(j), std::make_shared<nn::Module>())
          ->register_parameter("weight", at::ones({4, 4}));
    }
  }
  return model;
}

template <typename Model>
void Growth(const char* kind, Model& small, Model& large, Targets& targets) {
  const auto prepare = [](Model& model, int round) {
    // Another type each time, or the cast would have nothing to do.
    const at::ScalarType type = round % 2 ? at::kFloat : at::kDouble;
    steptare::Census census;
    steptare::Prepare(model, {steptare::Freeze("*.m0"), steptare::Cast("*.m1", type),
                              steptare::TakeCensus(census)});
  };
  std::vector<double> small_times, large_times;
  for (int round = 0; round < 101; ++round) {
    small_times.push_back(Milliseconds([&] { prepare(small, round); }));
    large_times.push_back(Milliseconds([&] { prepare(large, round); }));
  }
  std::printf("%s: 200 modules %.2f ms, 2,000 modules %.2f ms\n", kind, Median(small_times),
              Median(large_times));
  targets.AtMost("  2,000 modules / 200", Median(large_times) / Median(small_times), 12);
}

// Both sides find the owners of the same nodes by name; the index's side includes building it.
void LookUps(const jit::Module& model, Targets& targets) {
  std::vector<std::string> owners;
  steptare::ModuleIndex(model).ForEachNode(
      [&](const steptare::GraphNode& node) { owners.push_back(node.owner.name); });
  size_t found_by_index = 0;
  std::vector<double> times;
  times.reserve(11);
  for (int round = 0; round < 11; ++round) {
    found_by_index = 0;
    times.push_back(Milliseconds([&] {
      const steptare::ModuleIndex index(model);
      for (const std::string& name : owners) found_by_index += index.Find(name) != nullptr;
    }));
  }
  size_t found_by_listing = 0;
  const double listing = Milliseconds([&] {
    for (const std::string& name : owners) {
      for (const auto& named : model.named_modules()) found_by_listing += named.name == name;
    }
  });
  std::printf(
      "%zu owners in 2,000 modules: the index finds %zu in %.2f ms, listing %zu in %.0f ms\n",
      owners.size(), found_by_index, Median(times), found_by_listing, listing);
  targets.AtLeast("  listing per node / index", listing / Median(times), 100);
  targets.AtMost("  the two found different numbers", found_by_index != found_by_listing, 0);
}

}  // namespace

int main() {
  jit::Module small = ScriptModel(200);
  jit::Module large = ScriptModel(2000);
  Targets targets;
  Growth("jit::Module", small, large, targets);
  Growth("nn::Module", *EagerModel(200), *EagerModel(2000), targets);
  LookUps(large, targets);
  return targets.ExitStatus();
}
