// The rules of the account, with numbers that can be checked by hand.
#include <forward_list>
#include <ranges>
#include <sstream>
#include <stdexcept>
#include <thread>

#include "tests/support/manual_run.h"

namespace steptare {
namespace {

using namespace std::chrono_literals;
using test::Batches;
using testing::ElementsAre;
using testing::HasSubstr;

class Account : public test::ManualRun, public testing::Test {
 protected:
  void StepByHand(double seconds, int samples) {
    const auto step = run.Step();
    Pass(seconds);
    run.Add({.samples = samples});
  }

  void WorkedExample() {
    for (const int i : run.Loop("train", Fetches(4, 0.1))) {
      if (i == 0) Compile(6);
      Pass(0.4);
      run.Add({.samples = 10});
      if (i == 1) {
        for ([[maybe_unused]] const int batch : run.Loop("eval", Fetches(1))) {
          Compile(2);
          Pass(1);
          run.Add({.samples = 30});
        }
      }
      if (i == 3) Spend(Category::kCheckpoint, 1);
    }
  }

  steptare::Snapshot ReadElsewhere() {
    steptare::Snapshot snapshot;
    std::thread([&] { snapshot = run.Snapshot(); }).join();
    return snapshot;
  }
};

TEST_F(Account, TakesTheTareOffTheWorkedExample) {
  WorkedExample();
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["train_gross_samples_per_second"], 40.0 / 12);
  EXPECT_EQ(summary["train_samples_per_second"], 20);
  EXPECT_EQ(summary["train_steady_samples_per_second"], 20);
  EXPECT_EQ(summary["train_jit_compilation_time"], 6);
  EXPECT_EQ(summary["train_data_wait_time"], 0.4);
  EXPECT_EQ(summary["train_checkpoint_time"], 1);
  EXPECT_EQ(summary["eval_gross_samples_per_second"], 10);
  EXPECT_EQ(summary["eval_samples_per_second"], 30);
  EXPECT_EQ(summary["eval_jit_compilation_time"], 2);
  EXPECT_FALSE(summary.contains("eval_steady_samples_per_second"));
  EXPECT_EQ(summary["wall_time"], 12);
  EXPECT_EQ(summary.snapshot().global_step, 4);
  EXPECT_THAT(log.lines(), ElementsAre("manual compiled for 6.000 s in train step 1",
                                       "manual compiled for 2.000 s in eval step 1"));
}

TEST_F(Account, KeepsEachPieceOfTareAsAnEvent) {
  WorkedExample();
  run.Finish();
  EXPECT_THAT(recorder->events,
              ElementsAre(TareEvent{"train", 1, 0, Category::kCompile, "", 100ms, 6s, "manual"},
                          TareEvent{"eval", 1, 1, Category::kCompile, "", 7s, 2s, "manual"},
                          TareEvent{"train", 2, 1, std::nullopt, "eval", 7s, 3s},
                          TareEvent{"train", 4, 3, Category::kCheckpoint, "", 11s, 1s}));
}

TEST_F(Account, PrintsGrossTareNetAndSteady) {
  WorkedExample();
  std::ostringstream out;
  out << run.Finish();
  EXPECT_EQ(out.str(), R"(run run: wall time 12.000 s, global step 4
                        train      eval
gross time           12.000 s   3.000 s
  - compile           6.000 s   2.000 s
  - checkpoint        1.000 s   0.000 s
  - prepare           0.000 s   0.000 s
  - nested phases     3.000 s   0.000 s
net time              2.000 s   1.000 s
    step              1.600 s   1.000 s
    data_wait         0.400 s   0.000 s
    other             0.000 s   0.000 s
steady time           1.500 s         -
compiles                    1         1
steps                       4         1
  step time, p50       500 ms       1 s
  step time, p99       500 ms       1 s
samples                    40        30
  gross samples/s       3.333        10
  net samples/s            20        30
  steady samples/s         20         -
detectors: none
)");
}

TEST_F(Account, APrefixInsideItselfJoins) {
  for (int epoch = 0; epoch < 2; ++epoch) {
    const auto phase = run.Phase("train");
    for ([[maybe_unused]] const int i : run.Loop("train", Fetches(2))) Pass(1);
    Spend(Category::kCheckpoint, 3);
  }
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["train_gross_runtime"], 10);
  EXPECT_EQ(summary["train_checkpoint_time"], 6);
  EXPECT_EQ(summary["train_steps_per_second"], 1);
}

TEST_F(Account, MakingTheIteratorAndTheLastFetchAreNetButNeverSteady) {
  const Batches batches{3, [&] { Pass(1); },
                        [&] {
                          Pass(5);
                          Compile(9);
                        },
                        [&] { Pass(7); }};
  for ([[maybe_unused]] const int i : run.Loop("train", batches, {.batches_per_step = 2})) Pass(2);
  const PrefixTotals train = *run.Finish().snapshot().Find("train");
  EXPECT_EQ(train.time[Category::kDataWait], 15s);
  EXPECT_EQ(train.steps, 2);
  EXPECT_EQ(train.steady_steps, 2);
  EXPECT_EQ(train.steady, 9s);
}

TEST_F(Account, AStepByHandStartsAtTheEndOfTheOneBefore) {
  {
    const auto phase = run.Phase("train");
    for (int i = 0; i < 3; ++i) {
      Spend(Category::kDataWait, 1);
      StepByHand(2, 5);
    }
    run.Add({.samples = 1});
    Pass(4);
  }
  const PrefixTotals train = *run.Finish().snapshot().Find("train");
  EXPECT_EQ(train.Net(), 13s);
  EXPECT_EQ(train.steady, 8s);
  EXPECT_EQ(train.steady_work[WorkKind::kSamples], 16);
}

TEST_F(Account, AnIterationLeftEarlyKeepsItsTimeAndCountsOnlyWithWork) {
  for (const int samples : {0, 4}) {
    for ([[maybe_unused]] const int i : run.Loop("train", Fetches(9))) {
      Pass(1);
      run.Add({.samples = samples});
      break;
    }
    const auto phase = run.Phase("train");
    EXPECT_THROW(([&] {
                   const auto step = run.Step();
                   Pass(1);
                   run.Add({.samples = samples});
                   throw std::runtime_error("out of memory");
                 }()),
                 std::runtime_error);
  }
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["train_runtime"], 4);
  EXPECT_EQ(summary["train_steps"], 2);
  EXPECT_EQ(summary["train_samples"], 8);
  EXPECT_EQ(Errors(ErrorKind::kScopeOrder), 0);
}

TEST_F(Account, AnExceptionInTheFetchClosesThePhase) {
  const Batches broken{2, [&] {
                         Pass(1);
                         throw std::runtime_error("no data");
                       }};
  EXPECT_THROW(for ([[maybe_unused]] const int i : run.Loop("train", broken)){},
               std::runtime_error);
  Pass(5);
  EXPECT_EQ(run.Summary()["train_gross_runtime"], 1);
  EXPECT_EQ(run.Summary()["train_steps"], 0);
}

TEST_F(Account, AStepInsideAnOpenStepCountsNothing) {
  for ([[maybe_unused]] const int i : run.Loop("train", Fetches(2))) {
    StepByHand(1, 3);
    for ([[maybe_unused]] const int j : run.Loop("train", Fetches(5, 1))) {
    }
  }
  EXPECT_EQ(run.Summary()["train_steps"], 2);
  EXPECT_EQ(run.Summary()["train_data_wait_time"], 10);
}

TEST_F(Account, LoopTakesAnyRange) {
  std::vector<int> numbers = {1, 2};
  for (int& number : run.Loop("vector", numbers)) number *= 10;
  EXPECT_THAT(numbers, ElementsAre(10, 20));
  int sum = 0;
  const int array[] = {1, 2};
  for (const int n : run.Loop("array", array)) sum += n;
  for (const int n : run.Loop("temporary", std::forward_list{3, 4})) sum += n;
  const auto load = [&](int n) {
    Pass(1);
    return std::make_unique<int>(n);
  };
  for (auto& n : run.Loop("lazy", std::views::iota(5, 7) | std::views::transform(load))) sum += *n;
  std::istringstream words("7 8");
  for (const int n : run.Loop("stream", std::views::istream<int>(words))) sum += n;
  EXPECT_EQ(sum, 36);
  EXPECT_EQ(run.Summary()["lazy_data_wait_time"], 2);
  EXPECT_EQ(run.Summary()["stream_steps"], 2);
}

TEST_F(Account, AReaderSeesTareAsItRunsAndTheOpenStepAsPending) {
  for ([[maybe_unused]] const int i : run.Loop("train", Fetches(1, 1))) {
    run.Add({.samples = 8});
    const auto span = run.Compiling();
    Pass(600);
    const steptare::Snapshot live = ReadElsewhere();
    EXPECT_TRUE(live.compiling);
    EXPECT_EQ(live.pending, 1s);
    EXPECT_EQ(live.last_step_age, 601s);
    EXPECT_EQ(live.Find("train")->time[Category::kCompile], 600s);
    EXPECT_EQ(live.Find("train")->gross, 600s);
    EXPECT_EQ(live.Find("train")->work[WorkKind::kSamples], 0);
  }
}

TEST_F(Account, OutsideAStepTimeIsPendingForTenSecondsAtMost) {
  const auto phase = run.Phase("predict");
  Pass(25);
  EXPECT_EQ(ReadElsewhere().pending, 10s);
  run.compiles().Report("jax", 5s, 25s);
  const Summary summary = run.Summary();
  EXPECT_EQ(summary["predict_jit_compilation_time"], 10);
  EXPECT_EQ(summary.snapshot().late_compile, 10s);
  EXPECT_EQ(summary.snapshot().pending, 0s);
}

TEST_F(Account, SpansReportedAfterTheFactAreBookedOnceAndOnlyWhilePending) {
  for (const int i : run.Loop("train", Fetches(2, 1))) {
    Pass(9);
    if (i == 0) continue;
    run.compiles().Report("jax", 13s, 15s);
    run.compiles().Report("jax", 7s, 16s);
    run.compiles().Report("jax", 7s, 16s);
  }
  const steptare::Snapshot end = run.Finish().snapshot();
  EXPECT_EQ(end.Find("train")->time[Category::kCompile], 6s);
  EXPECT_EQ(end.Find("train")->time[Category::kDataWait], 1s);
  EXPECT_EQ(end.Find("train")->Compiles(), 1);
  EXPECT_EQ(end.Find("train")->steady, 10s);
  EXPECT_EQ(end.late_compile, 3s);
}

TEST_F(Account, OverlappingSpansAreOneCompileAndKeepTheirDetails) {
  const auto phase = run.Phase("train");
  CompileSpan first = run.Compiling("a");
  Pass(2);
  CompileSpan second = run.Compiling("b");
  Pass(1);
  first.End({.function = "forward", .reason = "a new shape", .cache_hit = true});
  Pass(2);
  second.End();
  const PrefixTotals train = *run.Finish().snapshot().Find("train");
  EXPECT_EQ(train.time[Category::kCompile], 5s);
  EXPECT_EQ(train.compiles,
            (std::map<std::string, std::int64_t>{{"a", 1}, {"b", 0}, {"manual", 0}}));
  EXPECT_THAT(log.lines(), ElementsAre("a compiled for 5.000 s in train step 1: forward (from "
                                       "cache), because a new shape"));
}

TEST_F(Account, AHundredShortCompilesAreOneLine) {
  const auto phase = run.Phase("train");
  for (int i = 0; i < 100; ++i) {
    const auto step = run.Step();
    const CompileSpan span = run.Compiling("a");
    Pass(0.02);
  }
  run.Finish();
  EXPECT_THAT(log.lines(), ElementsAre("100 compiles took 2.000 s; the level debug lists them. The "
                                       "first: a compiled for 0.020 s in train step 1"));
}

TEST_F(Account, ADetectorsSpanOnALoadersThreadIsNeverSubtracted) {
  for ([[maybe_unused]] const int i : run.Loop("train", Fetches(1))) {
    std::thread([&] {
      const auto span = run.compiles().Begin("torchscript");
      Pass(3);
    }).join();
  }
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["train_runtime"], 3);
  EXPECT_EQ(summary["train_compiles"], 0);
  EXPECT_EQ(summary.snapshot().background_compile, 3s);
}

TEST_F(Account, ASummarySinceASnapshotCoversThatInterval) {
  const auto phase = run.Phase("train");
  StepByHand(4, 4);
  const steptare::Snapshot start = run.Snapshot();
  StepByHand(2, 10);
  EXPECT_EQ(run.Summary(start)["train_samples_per_second"], 5);
  EXPECT_EQ(run.Summary(start)["wall_time"], 2);
  EXPECT_THROW(start - run.Snapshot(), std::invalid_argument);
}

TEST_F(Account, ARateWithNoTimeOrOutsideEveryPhaseHasNoValue) {
  StepByHand(1, 3);
  run.Add({.samples = 1});
  {
    const auto phase = run.Phase("train");
    StepByHand(0, 3);
  }
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["none_samples"], 4);
  for (const auto& [key, value] : summary) EXPECT_FALSE(key.ends_with("per_second")) << key;
  EXPECT_THROW(summary.at("train_samples_per_second"), std::out_of_range);
  EXPECT_THAT(log.lines(), ElementsAre(HasSubstr("outside every phase")));
}

TEST_F(Account, CollidingSummaryKeysAreRenamed) {
  for (const char* prefix : {"train", "train_gross", "train_gross_2", "train_extra"}) {
    const auto phase = run.Phase(prefix);
    Pass(static_cast<double>(std::string_view(prefix).size()));
  }
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["train_gross_runtime"], 5);
  EXPECT_EQ(summary["train_gross_2_runtime"], 11);
  EXPECT_EQ(summary["train_gross_2_2_runtime"], 13);
  EXPECT_EQ(summary["train_extra_runtime"], 11);
  EXPECT_EQ(Errors(ErrorKind::kSummaryKey), 2);
}

TEST(Options, MfuAndTheGlobalStepFollowThem) {
  test::ManualRun manual({.global_step_prefix = "fit", .peak_flops_per_second = 1e12});
  manual.run.SetGlobalStep(50);
  for ([[maybe_unused]] const int i : manual.run.Loop("fit", std::views::iota(0, 2))) {
    manual.Compile(7);
    manual.Pass(1);
    manual.run.Add({.flops = 4e11});
    manual.run.Record("loss", 2.5);
  }
  const Summary summary = manual.run.Finish();
  EXPECT_EQ(summary["fit_mfu"], 0.4);
  EXPECT_EQ(summary.snapshot().first_step, 50);
  EXPECT_EQ(summary.snapshot().global_step, 52);
  EXPECT_EQ(summary.snapshot().total_steps, 52);
  EXPECT_EQ(summary.snapshot().Find("fit")->scalars.at("loss"), 2.5);
}

TEST_F(Account, AStepOnABucketsBoundFallsInThatBucket) {
  const auto phase = run.Phase("train");
  for (const double seconds : {0.0001, 0.25, 0.250000001, 0.25, 1001.0}) StepByHand(seconds, 1);
  const auto buckets = run.Snapshot().Find("train")->step_buckets;
  EXPECT_EQ(buckets[0], 1);
  EXPECT_EQ(kStepBounds[10], 250ms);
  EXPECT_EQ(buckets[10], 2);
  EXPECT_EQ(buckets[11], 1);
  EXPECT_EQ(buckets.back(), 1);
}

}  // namespace
}  // namespace steptare
