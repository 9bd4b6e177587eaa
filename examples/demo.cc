// Trains a byte-level language model in TorchScript, and serves how fast it really goes.
// The model and the data are in demo_model.h, and the exchange between ranks in demo_ranks.h; all
// that concerns Steptare is here.
#include <ATen/Parallel.h>

#include <iostream>
#include <thread>

#include "examples/demo_figures.h"
#include "examples/demo_flags.h"
#include "examples/demo_model.h"
#include "examples/demo_ranks.h"
#include "steptare/checkpoint.h"
#include "steptare/exporters.h"
#include "steptare/run.h"
#include "steptare/torchscript_watch.h"
#include "steptare/training_state.h"

namespace demo {
namespace {

using steptare::Category;
using steptare::StateDict;
using steptare::StateOf;

void Evaluate(steptare::Run& run, torch::jit::Module& model, std::string_view text) {
  const torch::NoGradGuard no_grad;
  double total = 0;
  int batches = 0;
  const auto loader = Batches(text, kShortWindow, 0, 8);
  // A loop inside a loop: its time is taken off training's.
  for (auto& batch : run.Loop("eval", *loader)) {
    total += Loss(model, batch).item<double>();
    run.Add({.samples = batch.data.size(0), .tokens = batch.data.numel()});
    run.Record("loss", total / ++batches);
  }
}

// Returns the step at which the checkpoint was saved.
std::int64_t Resume(const std::string& path, torch::jit::Module& model,
                    torch::optim::Optimizer& optimizer) try {
  const StateDict saved = steptare::LoadCheckpoint(path);
  steptare::Restore(model, saved.Get<StateDict>("model"));
  steptare::Restore(optimizer, saved.Get<StateDict>("optimizer"));
  return saved.Get<std::int64_t>("step");
} catch (const std::exception& error) {
  throw std::invalid_argument(std::string("--resume: ") + error.what());
}

void Train(steptare::Run& run, Ranks& ranks, const Flags& flags) {
  const std::string_view text = flags.text;
  const std::size_t split = text.size() * 9 / 10;

  steptare::Scope preparing = run.Time(Category::kPrepare);
  torch::jit::Module model = MakeModel();
  torch::optim::Adam optimizer(Parameters(model), 5e-3);
  std::int64_t step = flags.resume ? Resume(flags.checkpoint, model, optimizer) : 0;
  if (flags.resume && ranks.leads()) std::cout << "resuming after step " << step << '\n';
  run.SetGlobalStep(step);
  preparing.Close();

  const steptare::Scope training = run.Phase("train");
  steptare::Checkpointer checkpointer({.run = &run});
  // The second half has longer windows, which makes TorchScript compile again in mid-run.
  for (const auto& [window, end] :
       {std::pair{kShortWindow, flags.steps / 2}, {kLongWindow, flags.steps}}) {
    if (step >= end) continue;
    const auto loader = Batches(text.substr(0, split), window, ranks.Batch(step), ranks.Batch(end));
    for (auto& batch : run.Loop("train", *loader)) {
      optimizer.zero_grad();
      steptare::PartScope part = run.Part("forward");
      const torch::Tensor loss = Loss(model, batch);
      part = run.Part("backward");
      loss.backward();
      if (step + 1 == flags.hang_at) std::this_thread::sleep_for(std::chrono::hours(24));
      if (ranks.in_step()) part = run.Part("communication");
      ranks.AverageGradients(optimizer.param_groups()[0].params());
      part = run.Part("optimizer");
      optimizer.step();
      part.Close();
      run.Add({.samples = batch.data.size(0), .tokens = batch.data.numel()});
      run.Record("loss", loss.item<double>());

      ++step;
      if (ranks.leads() && (step % kStepsPerEval == 0 || step == flags.steps)) {
        Evaluate(run, model, text.substr(split));
        // Blocks for a copy in memory; another thread writes the file.
        checkpointer.Save(
            {{"model", StateOf(model)}, {"optimizer", StateOf(optimizer)}, {"step", step}},
            flags.checkpoint);
      }
    }
  }
  checkpointer.Wait();
}

void Main(const Flags& flags) {
  at::set_num_threads(1);
  steptare::Run run({.name = "demo", .progress = true, .total_steps = flags.steps});
  Ranks ranks(PlaceOf(run.snapshots()));
  const steptare::Exporters exporters(
      run, {.serve = flags.serve, .log_dir = flags.log_dir, .merge_ranks = ranks.in_step()});
  const steptare::TorchScriptWatch watch(run.compiles());
  if (ranks.leads() && !exporters.address().empty()) {
    std::cout << "metrics at http://" << exporters.address() << "/metrics\n"
              << "the page is at http://" << exporters.address() << "/\n"
              << std::flush;
  }

  try {
    Train(run, ranks, flags);
  } catch (const std::exception&) {
    run.Finish();  // Here it takes the exception for the run's outcome.
    throw;
  }

  const steptare::Summary own = run.Finish();
  if (ranks.leads()) {
    const auto [table, json] = Results(own);
    std::cout << table << std::flush;
    if (!flags.json.empty()) WriteFile(flags.json, json);
  }
  std::this_thread::sleep_for(std::chrono::duration<double>(flags.hold));
}

}  // namespace
}  // namespace demo

int main(int argc, char** argv) { return demo::WithFlags(argc, argv, demo::Main); }
