// Checks the C++ side on a real accelerator, against a stopwatch that drains the device itself.
#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <torch/csrc/autograd/generated/variable_factories.h>
#include <torch/jit.h>

#ifdef STEPTARE_CHECK_CUDA_GRAPH
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>
#endif

#include <numeric>
#include <ranges>
#include <thread>

#include "steptare/cpu_state.h"
#include "steptare/run.h"
#include "steptare/torch_device.h"
#include "steptare/torchscript_watch.h"
#include "tests/bench/targets.h"

namespace steptare::bench {
namespace {

using SteadyClock = std::chrono::steady_clock;
constexpr int kSteps = 60;
constexpr auto kRange = std::views::iota(0, kSteps);

double Errors(const Summary& summary) {
  return static_cast<double>(
      std::reduce(summary.snapshot().errors.begin(), summary.snapshot().errors.end()));
}

double PercentOff(double value, double truth) { return std::abs(100 * (value / truth - 1)); }

void AnUnusedDeviceIsNotStarted(c10::DeviceType type, Targets& targets) {
  Run run;
  for ([[maybe_unused]] const int step : run.Loop("train", kRange)) run.Add({.samples = 1});
  run.Finish();
  targets.AtMost("devices started by a run on the CPU",
                 at::globalContext().getAcceleratorHooksInterface(type).hasPrimaryContext(0), 0);
}

// It comes before anything has used the first device.
void ADeviceThatIsNotTheCurrentOneIsTimed(c10::DeviceType type, Targets& targets) {
  if (at::accelerator::deviceCount() < 2) return;
  const at::Tensor matrix = at::ones({4096, 4096}, c10::Device(type, 1));
  const Summary summary = [&] {
    Run run;
    for ([[maybe_unused]] const int step : run.Loop("train", kRange))
      run.Record("loss", Later(matrix.mm(matrix).mean()));
    return run.Finish();
  }();
  targets.AtLeast("busy share of the second device",
                  summary["train_device_busy_time"] / summary["train_runtime"], 0.8);
  targets.AtMost("contexts made on the first",
                 at::globalContext().getAcceleratorHooksInterface(type).hasPrimaryContext(0), 0);
}

// Steps that take the device far longer than the host takes to queue them.
class Queued {
 public:
  explicit Queued(c10::DeviceType type) : matrix_(at::randn({4096, 4096}, type)) {
    Stopwatch();
    seconds_ = Stopwatch();
  }

  void TheFenceKeepsStepsOutOfASave(Targets& targets) {
    const auto error = [&](bool fence) {
      Run run({.fence = fence});
      for (const int step : run.Loop("train", kRange)) {
        Step();
        run.Add({.samples = 1});
        if (step % 20 == 19) {
          const Scope saving = run.Time(Category::kCheckpoint);
          matrix_[0].cpu();
        }
      }
      return PercentOff(run.Finish()["train_samples_per_second"], kSteps / seconds_);
    };
    Targets::Show("|net error| with no fence (%)", error(false));
    targets.AtMost("|net error| (%)", error(true), 5);
  }

  void NoStepWaits(Targets& targets) {
    Run run;
    const auto start = SteadyClock::now();
    double queued_after = 0;
    for (const int step : run.Loop("train", kRange)) {
      Step();
      run.Add(WorkKind::kTokens, Later(at::full({}, step, matrix_.device())));
      queued_after = Seconds(SteadyClock::now() - start);
    }
    const Summary summary = run.Finish();
    targets.AtMost("the host's time in the loop, over the device's", queued_after / seconds_, 0.5);
    targets.AtMost("tokens given as tensors and miscounted",
                   std::abs(summary["train_tokens"] - kSteps * (kSteps - 1) / 2.0), 0);
    targets.AtMost("|error of device busy time| (%)",
                   PercentOff(summary["train_device_busy_time"], seconds_), 5);
    targets.AtMost("errors counted", Errors(summary), 0);
  }

  void DataWaitIsNotIdleTime(Targets& targets) {
    const auto idle_share = [&](double fetch_over_step) {
      const auto slow = [&](int step) {
        std::this_thread::sleep_for(
            std::chrono::duration<double>(fetch_over_step * seconds_ / kSteps));
        return step;
      };
      Run run;
      for ([[maybe_unused]] const int step :
           run.Loop("train", kRange | std::views::transform(slow))) {
        Step();
      }
      const Summary summary = run.Finish();
      return summary["train_device_idle_time"] / summary["train_runtime"];
    };
    targets.AtMost("idle share, when a fetch takes half a step", idle_share(0.5), 0.05);
    targets.AtMost("|idle share - 0.75|, when it takes four steps", std::abs(idle_share(4) - 0.75),
                   0.05);
  }

  void ACopyHoldsWhatWasQueuedBeforeIt(Targets& targets) {
    Staging staging;
    const at::Tensor weight = at::zeros_like(matrix_);
    Step();
    weight.add_(matrix_);
    const std::vector<at::Tensor> copies = staging.Copy({weight, weight.t(), weight[3]});
    weight.zero_();
    const at::Tensor expected = matrix_.cpu();
    targets.AtMost(
        "copies of the state that differ",
        !copies[0].equal(expected) + !copies[1].equal(expected.t()) + !copies[2].equal(expected[3]),
        0);
    targets.AtMost("staging memory that is not pinned",
                   staging.bytes() > staging.pinned_bytes() || !copies[0].is_pinned(), 0);
  }

 private:
  void Step() const {
    for (int i = 0; i < 4; ++i) matrix_.mm(matrix_);
  }

  double Stopwatch() const {
    at::accelerator::synchronizeDevice(matrix_.device().index());
    const auto start = SteadyClock::now();
    for (int step = 0; step < kSteps; ++step) Step();
    at::accelerator::synchronizeDevice(matrix_.device().index());
    return Seconds(SteadyClock::now() - start);
  }

  at::Tensor matrix_;
  double seconds_ = 0;
};

// On an accelerator, backward runs on a thread of autograd's.
void BackwardsCompileBlocksTheLoop(c10::DeviceType type, Targets& targets) {
  const auto script = torch::jit::compile(R"(
def loss(x: Tensor) -> Tensor:
    return (torch.tanh(x) * torch.sigmoid(x) + x).sum()
)");
  const at::Tensor x = torch::randn({1024}, type).requires_grad_();
  Run run;
  const TorchScriptWatch watch(run.compiles());
  double in_backward = 0;
  for ([[maybe_unused]] const int step : run.Loop("train", kRange)) {
    const at::Tensor loss = script->run_method("loss", x).toTensor();
    const Snapshot before = run.Snapshot();
    loss.backward();
    in_backward += run.Summary(before)["train_jit_compilation_time"];
  }
  const Summary summary = run.Finish();
  targets.AtMost("backward's compile was missed", in_backward == 0, 0);
  targets.AtMost("compile time called background (s)",
                 Seconds(summary.snapshot().background_compile), 0);
  targets.AtMost("errors counted", Errors(summary), 0);
}

#ifdef STEPTARE_CHECK_CUDA_GRAPH
void ACaptureSurvivesAFence(Targets& targets) {
  const at::Tensor count = at::zeros({}, at::kCUDA);
  const c10::cuda::CUDAStreamGuard side(c10::cuda::getStreamFromPool());
  Run run;
  at::cuda::CUDAGraph graph;
  graph.capture_begin();
  for ([[maybe_unused]] const int step : run.Loop("train", kRange)) count.add_(1);
  graph.capture_end();
  graph.replay();
  targets.AtMost("steps missing from a captured loop", kSteps - count.item<double>(), 0);
  targets.AtMost("errors counted", Errors(run.Finish()), 0);
}
#endif

int Main() {
  const std::optional<c10::DeviceType> type = at::accelerator::getAccelerator(/*checked=*/false);
  if (!type || at::accelerator::deviceCount() == 0) {
    std::fputs("this libtorch sees no accelerator\n", stderr);
    return 2;
  }
  Targets targets;
  AnUnusedDeviceIsNotStarted(*type, targets);
  ADeviceThatIsNotTheCurrentOneIsTimed(*type, targets);
  Queued queued(*type);
  queued.TheFenceKeepsStepsOutOfASave(targets);
  queued.NoStepWaits(targets);
  queued.DataWaitIsNotIdleTime(targets);
  queued.ACopyHoldsWhatWasQueuedBeforeIt(targets);
  BackwardsCompileBlocksTheLoop(*type, targets);
#ifdef STEPTARE_CHECK_CUDA_GRAPH
  ACaptureSurvivesAFence(targets);
#endif
  return targets.ExitStatus();
}

}  // namespace
}  // namespace steptare::bench

int main() { return steptare::bench::Main(); }
