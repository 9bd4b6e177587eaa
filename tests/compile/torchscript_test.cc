// The TorchScript detector on real compiles.
#include <ATen/ops/randn.h>
#include <torch/csrc/autograd/generated/variable_factories.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/logging.h>
#include <torch/csrc/jit/serialization/import.h>

#include <set>
#include <sstream>
#include <thread>

#include "steptare/torch_device.h"
#include "steptare/torchscript_watch.h"
#include "tests/support/manual_run.h"

namespace steptare {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

torch::jit::Module MakeCell() {
  torch::jit::Module cell("Cell");
  cell.register_parameter("weight", torch::randn({8, 8}).requires_grad_(), false);
  cell.define(R"(
def gate(self, x: Tensor) -> Tensor:
    return torch.sigmoid(x) * torch.tanh(x) + x

def forward(self, x: Tensor, length: int) -> Tensor:
    for _ in range(length):
        x = self.gate(x.mm(self.weight))
    return x.sum()
)");
  return cell;
}

class TorchScript : public testing::Test {
 protected:
  TorchScript() { run.AddExporter(recorder); }

  at::Tensor Forward(int length = 16) {
    return cell.forward({torch::randn({2, 8}), length}).toTensor();
  }
  void Train(int steps, int length = 16) {
    for ([[maybe_unused]] const int i : run.Loop("train", test::Batches{steps}))
      Forward(length).backward();
  }
  double Compiles(const std::string& prefix = "train") {
    return run.Summary()[prefix + "_compiles"];
  }
  // The value of the first series that holds `labels`.
  double Metric(const std::string& name, std::string_view labels = "") const {
    std::istringstream page(run.MetricsText());
    for (std::string line; std::getline(page, line);) {
      if (line.starts_with("steptare_" + name + "{") && line.find(labels) != line.npos) {
        return std::stod(line.substr(line.rfind(' ')));
      }
    }
    throw std::out_of_range("no such series of " + name);
  }
  // Ends the run.
  std::set<std::int64_t> StepsThatCompiled() {
    run.Finish();
    std::set<std::int64_t> steps;
    for (const TareEvent& event : recorder->events) {
      if (event.prefix == "train" && event.backend == "torchscript") steps.insert(event.step);
    }
    return steps;
  }

  test::CapturedLog log;
  std::shared_ptr<test::EventRecorder> recorder = std::make_shared<test::EventRecorder>();
  steptare::Run run;
  torch::jit::Module cell = MakeCell();
};

TEST_F(TorchScript, TheSelfTestPassesAndIsNotBooked) {
  const TorchScriptWatch watch(run.compiles());
  EXPECT_EQ(watch.quality(), Quality::kExact);
  EXPECT_EQ(Metric("detector_info", R"(backend="torchscript",quality="exact")"), 1);
  EXPECT_EQ(Compiles("none"), 0);
}

TEST_F(TorchScript, WarmUpAndARecompileFallInTheirStepsAndSteadyStepsHaveNone) {
  const TorchScriptWatch watch(run.compiles());
  Train(30);
  Train(30, /*length=*/19);  // The first length that enters the remainder of the unrolled loop.
  const std::set<std::int64_t> steps = StepsThatCompiled();
  EXPECT_THAT(steps, Contains(1));
  EXPECT_THAT(steps, Contains(31));
  for (const std::int64_t step : steps) EXPECT_LT((step - 1) % 30, 10) << step;
}

TEST_F(TorchScript, BackwardsCompileIsSeen) {
  const TorchScriptWatch watch(run.compiles());
  for (int i = 0; i < 5; ++i) {
    const at::Tensor loss = Forward();
    const Scope backward = run.Phase("backward");
    loss.backward();
  }
  EXPECT_GT(run.Summary()["backward_jit_compilation_time"], 0);
}

TEST_F(TorchScript, WithOptimisationOffNoStepCompiles) {
  const TorchScriptWatch watch(run.compiles());
  const torch::jit::GraphOptimizerEnabledGuard off(false);
  Train(200);
  EXPECT_THAT(StepsThatCompiled(), IsEmpty());
}

TEST_F(TorchScript, LoadingAModelIsNoCompile) {
  std::stringstream file;
  cell.save(file);
  const TorchScriptWatch watch(run.compiles());
  {
    const Scope preparing = run.Time(Category::kPrepare);
    cell = torch::jit::load(file);
  }
  EXPECT_EQ(Compiles("none"), 0);
  EXPECT_GT(run.Summary()["none_model_preparation_time"], 0);
}

TEST_F(TorchScript, ACompileOnALoadersThreadIsBackground) {
  const TorchScriptWatch watch(run.compiles());
  const Scope phase = run.Phase("train");
  std::thread([&] { Forward(); }).join();
  EXPECT_EQ(Compiles(), 0);
  EXPECT_GT(Metric("unbooked_compile_seconds_total", "background"), 0);
}

TEST_F(TorchScript, TheNotesOfAProfilingRunExtendItsCompile) {
  const TorchScriptWatch watch(run.compiles());
  Train(8, /*length=*/1600);
  EXPECT_LE(*StepsThatCompiled().rbegin(), 5);
  const auto extensions = std::ranges::count(recorder->events, true, &TareEvent::continued);
  EXPECT_GT(extensions, 0);
  EXPECT_EQ(Compiles(), std::ssize(recorder->events) - extensions);
  EXPECT_EQ(Metric("unbooked_compile_seconds_total", "late"), 0);
}

TEST_F(TorchScript, AnExceptionInTheModelPassesThrough) {
  const TorchScriptWatch watch(run.compiles());
  EXPECT_THROW(cell.forward({torch::randn({2, 3}), 1}), std::exception);
  EXPECT_EQ(Metric("compiling"), 0);
}

TEST_F(TorchScript, WatchesEndOneByOneAndTheLastUndoesThePatch) {
  auto other = std::make_unique<steptare::Run>();
  auto first = std::make_unique<TorchScriptWatch>(other->compiles());
  auto second = std::make_unique<TorchScriptWatch>(run.compiles());
  other.reset();
  first.reset();
  Train(1);
  const double seen = Compiles();
  EXPECT_GT(seen, 0);
  second.reset();
  cell = MakeCell();
  Train(3);
  EXPECT_EQ(Compiles(), seen);
  EXPECT_EQ(Metric("detector_info", R"(backend="torchscript",quality="off")"), 1);
}

TEST_F(TorchScript, WhereItMayNotPatchItSeesPartAndSaysSo) {
  torch::jit::logging::LoggerBase* const hosts_logger = torch::jit::logging::getLogger();
  {
    const TorchScriptWatch watch(run.compiles(), {.patch = false});
    EXPECT_EQ(watch.quality(), Quality::kPartial);
    Train(100);
    const std::set<std::int64_t> steps = StepsThatCompiled();
    ASSERT_THAT(steps, testing::Not(IsEmpty()));
    EXPECT_LE(*steps.rbegin(), 10);
  }
  EXPECT_EQ(torch::jit::logging::getLogger(), hosts_logger);
}

TEST_F(TorchScript, AFailedSelfTestFallsBack) {
  // The legacy executor does not pass through the wrapped function.
  const bool before = torch::jit::getExecutorMode().exchange(false);
  const TorchScriptWatch watch(run.compiles());
  torch::jit::getExecutorMode() = before;
  EXPECT_EQ(Metric("detector_info", R"(backend="torchscript",quality="partial")"), 1);
  EXPECT_THAT(log.lines(), Contains(HasSubstr("only in part")));
}

TEST_F(TorchScript, ATensorCanBeWorkOrAScalar) {
  const Scope phase = run.Phase("train");
  run.Add(WorkKind::kTokens, Later(torch::ones({3, 4}, at::kLong).sum()));
  run.Record("loss", Later(torch::full({1}, 0.5).requires_grad_()));
  run.Record("loss", Later(torch::ones({2})));
  EXPECT_EQ(run.Summary()["train_tokens"], 12);
  EXPECT_EQ(Metric("scalar", R"(prefix="train",name="loss")"), 0.5);
  EXPECT_THAT(log.lines(), Contains(HasSubstr("exactly one element")));
}

}  // namespace
}  // namespace steptare
