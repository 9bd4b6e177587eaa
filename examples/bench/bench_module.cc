// Benchmarks a TorchScript module from C++, with and without its optimiser, on one rank and on two.
#include <iostream>

#include "steptare/module_bench.h"

steptare::ScriptModel MakeModel(std::int64_t batch_size) {
  torch::jit::Module module("Gate");
  module.register_parameter("weight", torch::randn({128, 128}, torch::requires_grad()), false);
  module.define(R"(
    def forward(self, x):
        y = x @ self.weight
        return torch.tanh(y) * torch.sigmoid(y) + x
  )");
  return {module, {torch::randn({batch_size, 128})}};
}

int main() {
  const steptare::BenchReport report =
      steptare::BenchmarkModule(MakeModel, {.name = "gate",
                                            .tasks = {steptare::BenchTask::kTraining},
                                            .batch_sizes = {64},
                                            .world_sizes = {1, 2},
                                            .min_time = std::chrono::milliseconds(300)});
  std::cout << report;
  return report.ExitStatus();
}
