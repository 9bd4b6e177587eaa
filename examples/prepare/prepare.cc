// Prepares a TorchScript model for fine-tuning: freezes a part, casts a part and prints a census.
// usage: prepare MODEL.pt FREEZE_PATTERN CAST_PATTERN
#include "steptare/prepare.h"

#include <torch/csrc/jit/serialization/import.h>

#include <iostream>

#include "steptare/run.h"

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: prepare MODEL.pt FREEZE_PATTERN CAST_PATTERN\n";
    return 2;
  }
  steptare::Run run({.name = "fine-tune"});
  const auto phase = run.Phase("train");

  torch::jit::Module model = torch::jit::load(argv[1]);
  steptare::Prepare(model,
                    {steptare::Freeze(argv[2]), steptare::Cast(argv[3], at::kBFloat16),
                     steptare::PrintCensus(std::cout)},
                    {.run = &run});

  std::cout << "prepared in " << run.Summary().at("train_model_preparation_time") << " s\n";
} catch (const c10::Error& error) {
  std::cerr << "prepare: cannot use " << argv[1] << ": " << error.what_without_backtrace() << '\n';
  return 2;
} catch (const std::exception& error) {
  std::cerr << "prepare: " << error.what() << '\n';
  return 2;
}
