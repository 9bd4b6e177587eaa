#include <random>

#include "tests/support/manual_run.h"
#include "toolkit/bench/driver.h"
#include "toolkit/bench/figures.h"
#include "toolkit/bench/job.h"
#include "toolkit/bench/plan.h"

namespace steptare::internal {
namespace {

using namespace std::chrono_literals;
using test::ManualRun;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

const ModelKind kScript = {"a script", {BenchMode::kEager, BenchMode::kTorchScript}};

std::vector<std::string> Names(const BenchOptions& options, const ModelKind& kind = kScript) {
  std::vector<std::string> names;
  for (const BenchCase& bench_case : PlanCases(options, kind)) names.push_back(Name(bench_case));
  return names;
}

TEST(Plan, HasEveryModeAndTaskThatApplies) {
  EXPECT_THAT(Names({}), ElementsAre("eager-inference-w1", "torchscript-inference-w1",
                                     "eager-training-w1", "torchscript-training-w1"));
  EXPECT_THAT(
      Names({.batch_sizes = {8, 2, 8}, .world_sizes = {2}}, {"", {BenchMode::kAoti}, false}),
      ElementsAre("aoti-inference-b2-w2", "aoti-inference-b8-w2"));
}

TEST(Plan, NamesWhatIsWrongWithAnOption) {
  const auto refuses = [](const BenchOptions& options, const char* text) {
    EXPECT_THAT([&] { PlanCases(options, {"a package", {BenchMode::kAoti}, false}); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(text)));
  };
  refuses({.modes = {BenchMode::kCompile}}, "compile does not apply to a package: use aoti");
  refuses({.tasks = {BenchTask::kTraining}}, "cannot be trained");
  refuses({.batch_sizes = {0}}, "a batch size is 0");
  refuses({.world_sizes = {-1}}, "a world size is -1");
  refuses({.min_time = 2s, .timeout = 1s}, "timeout");
}

// Steps of 10 ms and 4 samples, which compile as `compiles` says: step from 1, and seconds.
RankResult MeasureSteps(const BenchOptions& options, const std::map<int, double>& compiles,
                        bool timed = true) {
  ManualRun manual;
  int step = 0;
  const Workload workload{.setup = {.batch_size = 4}, .step = [&] {
                            if (const auto found = compiles.find(++step); found != compiles.end()) {
                              CompileSpan span = manual.run.Compiling();
                              manual.Pass(found->second);
                              span.End({.reason = "step " + std::to_string(step)});
                            }
                            manual.Pass(0.01);
                          }};
  return MeasureCase(manual.run, workload, options, BenchTask::kTraining, timed);
}

TEST(Measure, WarmsUpUntilCompilesHaveStoppedAndNotForOneStep) {
  const RankResult rank = MeasureSteps({.warmup_steps = 3, .min_time = 0s}, {{1, 2}, {4, 5}});
  EXPECT_EQ(rank.compile, 7s);
  EXPECT_EQ(rank.steps, std::vector<Duration>(20, 10ms));
  EXPECT_TRUE(rank.recompiles.empty());
  EXPECT_GT(rank.peak_memory.host_bytes, 1 << 20);
}

TEST(Measure, TimesUntilItHasBothTheStepsAndTheTime) {
  EXPECT_EQ(MeasureSteps({.min_steps = 7, .min_time = 1s}, {}).steps.size(), 100);
  EXPECT_EQ(MeasureSteps({.min_steps = 333, .min_time = 1s}, {}).steps.size(), 333);
  EXPECT_EQ(MeasureSteps({}, {}, /*timed=*/false).steps.size(), 0);
}

TEST(Measure, ARecompileIsReportedAndLeavesTheRateAndTheQuantilesAlone) {
  const BenchResult result =
      Combine({}, {MeasureSteps({.warmup_steps = 5, .min_time = 1s}, {{5 + 37, 3}})}, {});
  ASSERT_EQ(result.recompiles.size(), 1);
  EXPECT_EQ(result.recompiles[0].step, 37);
  EXPECT_EQ(result.recompiles[0].duration, 3s);
  EXPECT_EQ(result.recompiles[0].details.reason, "step 42");
  EXPECT_EQ(result.cold_compile, 0s);
  EXPECT_EQ(result.timed_steps, 100);
  EXPECT_EQ(result.steady->count, 99);
  EXPECT_EQ(result.steady->max, 10ms);
  EXPECT_EQ(result.samples_per_second, 400);
}

TEST(Measure, AModuleThatAlwaysCompilesHasNoSteadyStepAndIsSaidTo) {
  std::map<int, double> compiles;
  for (int step = 1; step < 100; ++step) compiles[step] = 1;
  const BenchResult result = Combine({}, {MeasureSteps({.min_time = 0s}, compiles)}, {});
  EXPECT_FALSE(result.steady);
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("still compiling")));
  EXPECT_THAT((BenchReport{"m", {result}}.Table()), HasSubstr("17 more recompiles"));
}

// Takes 10 ms for each step that the host queues in 1 ms.
struct QueueingDevice final : Device {
  explicit QueueingDevice(ManualRun& manual) : manual(manual) {}
  void Queue() {
    busy_until = std::max(busy_until, manual.clock->Now()) + 10ms;
    manual.Pass(0.001);
  }
  void Fence() override {
    ++fences;
    manual.clock->Advance(std::max<Duration>(busy_until - manual.clock->Now(), 0s));
  }
  bool Mark(int slot) override {
    marks.at(slot) = std::max(busy_until, manual.clock->Now());
    return has_events;
  }
  bool Reached(int /*slot*/) override { return true; }
  Duration Between(int from, int to) override { return marks.at(to) - marks.at(from); }

  ManualRun& manual;
  bool has_events = true;
  Duration busy_until{};
  std::array<Duration, kSlots> marks{};
  int fences = 0;
};

TEST(Measure, OnAnAcceleratorTimesTheWorkAndNotItsQueueing) {
  for (const bool has_events : {true, false}) {
    ManualRun manual;
    const auto device = std::make_shared<QueueingDevice>(manual);
    device->has_events = has_events;
    const RankResult rank =
        MeasureCase(manual.run, {.step = [&] { device->Queue(); }, .device = device},
                    {.min_steps = 600, .min_time = 0s}, BenchTask::kInference, true);
    EXPECT_THAT(rank.steps, Each(10ms));
    EXPECT_EQ(rank.gross, 6s);
    EXPECT_EQ(device->fences, 5 + (has_events ? 3 : 600));
  }
}

TEST(Quantiles, AreThoseWorkedOutByHand) {
  std::vector<Duration> steps;
  for (int i = 20; i >= 1; --i) steps.emplace_back(i * 1ms);
  const StepQuantiles quantiles = Quantiles(steps);
  EXPECT_EQ(quantiles.median, 10500us);
  EXPECT_EQ(quantiles.p90, 18100us);
  EXPECT_EQ(quantiles.p99, 19810us);
  // The sign test's table: of 20 values, the 6th and the 15th.
  EXPECT_EQ(quantiles.interval->low, 6ms);
  EXPECT_EQ(quantiles.interval->high, 15ms);
  EXPECT_FALSE(Quantiles(std::span(steps).first(5)).interval);
  EXPECT_EQ(Quantiles(std::span(steps).first(6)).interval->low, 15ms);
}

TEST(Quantiles, TheIntervalHoldsTheMedianEvenWhenNeighbouringStepsAreAlike) {
  std::mt19937 random(1);
  std::normal_distribution<double> noise(0, 1000);
  int held = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Duration> steps;
    double drift = 0;
    for (int i = 0; i < 1000; ++i) {
      drift = 0.9 * drift + noise(random);
      steps.push_back(1ms + Duration(std::llround(drift)));
    }
    const auto interval = *Quantiles(steps).interval;
    held += interval.low <= 1ms && 1ms <= interval.high ? 1 : 0;
  }
  // An interval that took the steps as independent would hold it about 80 times.
  EXPECT_GE(held, 180);
}

RankResult Rank(Duration compile, Duration step) {
  return {.setup = {.batch_size = 4, .threads = 1},
          .compile = compile,
          .steps = std::vector<Duration>(10, step),
          .gross = 10 * step};
}

TEST(Combine, AStepInWhichOneRankCompiledIsSteadyOnNone) {
  RankResult waits = Rank(1s, 10ms);
  RankResult compiles = Rank(2s, 9ms);
  waits.steps[2] += 5s;
  compiles.steps[2] += 5s;
  waits.gross += 5s;
  compiles.gross += 5s;
  compiles.recompiles = {{.rank = 1, .step = 3, .duration = 5s}};
  const BenchResult result = Combine({.mode = BenchMode::kCompile, .world_size = 2},
                                     {Rank(30s, 0s), Rank(20s, 0s)}, {waits, compiles});
  EXPECT_EQ(result.cold_compile, 30s);
  EXPECT_EQ(result.warm_compile, 2s);
  EXPECT_EQ(result.steady->min, 10ms);
  EXPECT_EQ(result.steady->max, 10ms);
  EXPECT_EQ(result.samples_per_second, 800);
  EXPECT_EQ(result.peak_memory.size(), 2);
}

TEST(Combine, ABlindDetectorGivesNoCompileTimeRatherThanZero) {
  RankResult rank = Rank(0s, 1ms);
  rank.detectors["torch_compile"] = Quality::kOff;
  const BenchResult result = Combine({.mode = BenchMode::kCompile}, {rank}, {rank});
  EXPECT_FALSE(result.cold_compile);
  EXPECT_THAT(result.warnings, ElementsAre(HasSubstr("torch_compile detector is off")));
}

TEST(Payback, IsTheCompileOverTheGainAndNeverWithoutAMeasurableGain) {
  RankResult noisy = Rank(1s, 9ms);
  std::fill_n(noisy.steps.begin(), 4, 11ms);
  std::vector<BenchResult> results = {
      Combine({}, {Rank(0s, 10ms)}, {}),
      Combine({.mode = BenchMode::kCompile}, {Rank(60s, 0s)}, {Rank(1s, 7ms)}),
      Combine({.mode = BenchMode::kTorchScript}, {noisy}, {noisy}),
      Combine({.mode = BenchMode::kCompile, .batch_size = 2}, {Rank(60s, 0s)}, {Rank(1s, 7ms)})};
  AddPaybacks(results);
  EXPECT_FALSE(results[0].cold_payback);
  EXPECT_EQ(results[1].cold_payback->steps, 20'000);
  EXPECT_EQ(results[1].warm_payback->steps, 334);
  EXPECT_FALSE(results[2].cold_payback->steps);
  EXPECT_FALSE(results[3].cold_payback);
  const BenchReport report{"m\x1b[2J", results};
  EXPECT_THAT(report.Table(), testing::ContainsRegex("60.000 +1.000 +20,000 +334 +0"));
  EXPECT_THAT(report.Table(), testing::Not(HasSubstr("\x1b")));
  EXPECT_THAT(report.Json(), HasSubstr("\"version\": 1,"));
  EXPECT_THAT(report.Json(), HasSubstr("\"cold_payback_steps\": \"never\""));
}

// The file that a rank writes for it.
std::string FileOf(const RankOutcome& outcome) {
  const RankJob job{.rank = static_cast<int>(outcome.index()), .folder = testing::TempDir()};
  job.WriteOutcome(outcome);
  return job.OutcomePath();
}

TEST(Outcome, ComesBackAsItWasWritten) {
  RankResult sent = Rank(1s, 10ms);
  sent.setup.warnings = {"one", "\xff"};
  sent.detectors = {{"jit", Quality::kPartial}};
  sent.recompiles = {{.rank = 1, .step = 7, .duration = 2s, .details = {"f", "why", false}}};
  sent.peak_memory = {5, 6};
  FileOf(sent);
  const auto read = std::get<RankResult>(*RankJob{.folder = testing::TempDir()}.ReadOutcome());
  EXPECT_EQ(read.setup.warnings, sent.setup.warnings);
  EXPECT_EQ(read.detectors, sent.detectors);
  EXPECT_EQ(read.steps, sent.steps);
  EXPECT_EQ(read.recompiles.at(0).details, sent.recompiles[0].details);
  EXPECT_EQ(read.peak_memory.device_bytes, 6);
}

TEST(Loss, IsTheOutputOfThatNameOrElseTheFirstScalar) {
  EXPECT_EQ(OwnLoss({{}, {.scalar = true}, {.named_loss = true}}), 2);
  EXPECT_EQ(OwnLoss({{}, {.scalar = true}, {.scalar = true}}), 1);
  EXPECT_EQ(OwnLoss({{}, {}}), std::nullopt);
  EXPECT_THROW(OwnLoss({}), std::runtime_error);
}

// Ranks are shell scripts here, in which $folder is the job's and `succeed` writes a result.
BenchReport RunScript(const std::string& script, BenchOptions options, const char* extra = "") {
  options.progress = false;
  const std::string prologue =
      "result=$1 extra=$2; set -- $STEPTARE_BENCH_JOB; index=$2 timed=$4 folder=$5\n"
      "succeed() { cp \"$result\" $folder/$RANK.part && mv $folder/$RANK.part "
      "$folder/$RANK.outcome; }\n";
  return RunCases(
      PlanCases(options, {"", {BenchMode::kEager, BenchMode::kCompile}, false}), options,
      {{"/bin/sh", {"sh", "-c", prologue + script, "sh", FileOf(Rank(1s, 10ms)), extra}}});
}

TEST(Driver, TheColdStartHasAnEmptyCacheAndTheWarmStartHasWhatItLeft) {
  const BenchReport report = RunScript(R"sh(
      [ "$(ls "$TMPDIR" | wc -l)" = $timed ] || exit 9
      mkdir -p "$TORCHINDUCTOR_CACHE_DIR" && succeed)sh",
                                       {.modes = {BenchMode::kCompile}, .batch_sizes = {1, 2}});
  EXPECT_EQ(report.ExitStatus(), 0) << report;
  EXPECT_EQ(report.results.at(1).warm_compile, 1s);
  EXPECT_EQ(report.results.at(1).steady->median, 10ms);
}

TEST(Driver, ARankThatDiesFailsItsCaseAtOnceAndTheRestStillRun) {
  const BenchReport report = RunScript(R"sh(
      case $index$RANK in 00) sleep 1000;; 01) echo last words; kill -9 $$;; esac; succeed)sh",
                                       {.world_sizes = {2}});
  EXPECT_THAT(report.results.at(0).failure->message, HasSubstr("rank 1 was ended by signal 9"));
  EXPECT_EQ(report.results.at(0).failure->details, "last words\n");
  EXPECT_EQ(report.results.at(1).samples_per_second, 800);
  EXPECT_EQ(report.ExitStatus(), 1);
}

TEST(Driver, ARankThatHangsIsStoppedAtTheTimeout) {
  const BenchReport report =
      RunScript("sleep 1000", {.modes = {BenchMode::kEager}, .min_time = 0s, .timeout = 50ms});
  EXPECT_THAT(report.results.at(0).failure->message, HasSubstr("timeout"));
}

TEST(Driver, BadInputIsToldFromAFailingCase) {
  const auto fail = [](BenchFailure::Cause cause) {
    return RunScript("cp \"$extra\" $folder/0.outcome", {},
                     FileOf(BenchFailure{cause, "because"}).c_str());
  };
  EXPECT_EQ(fail(BenchFailure::Cause::kCase).ExitStatus(), 1);
  EXPECT_EQ(fail(BenchFailure::Cause::kInputs).ExitStatus(), 2);
  EXPECT_THAT([&] { fail(BenchFailure::Cause::kModel); },
              ThrowsMessage<std::invalid_argument>("because"));
}

}  // namespace
}  // namespace steptare::internal
