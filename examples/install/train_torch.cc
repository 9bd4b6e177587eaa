// Fits a line with a TorchScript model, whose compiles are found and taken out of the rate.
#include <torch/csrc/autograd/generated/variable_factories.h>
#include <torch/csrc/jit/api/module.h>

#include <iostream>
#include <ranges>

#include "steptare/exporters.h"
#include "steptare/torch_device.h"
#include "steptare/torchscript_watch.h"

int main() {
  steptare::Run run({.name = "line"});
  const steptare::Exporters exporters(run);
  const steptare::TorchScriptWatch watch(run.compiles());

  const at::Tensor slope = torch::zeros({1}).requires_grad_();
  torch::jit::Module model("Line");
  model.register_parameter("slope", slope, /*is_buffer=*/false);
  model.define("def forward(self, x):\n  return ((self.slope * x - 3 * x) ** 2).mean()\n");

  for ([[maybe_unused]] const int step : run.Loop("train", std::views::iota(0, 100))) {
    const at::Tensor x = torch::rand({32});
    model.forward({x}).toTensor().backward();
    slope.detach().sub_(slope.grad());
    slope.mutable_grad().zero_();
    run.Add({.samples = x.size(0)});
  }
  run.Record("slope", steptare::Later(slope));

  if (!exporters.address().empty()) {
    std::cout << "http://" << exporters.address() << "/metrics; Enter ends the run\n" << std::flush;
    std::cin.get();
  }
  std::cout << run.Finish();
}
