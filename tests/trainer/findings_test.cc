// Parts, units and the prices of findings, on the manual clock.
#include "tests/support/manual_run.h"

namespace steptare {
namespace {

using testing::ElementsAre, testing::HasSubstr, testing::IsEmpty;

struct Causes : testing::Test, test::ManualRun {
  void In(std::string_view part, double seconds) {
    const PartScope scope = run.Part(part);
    Pass(seconds);
  }
  void Train(int steps, double fetch, const std::function<void(int)>& body) {
    for (const int step : run.Loop("train", Fetches(steps, fetch))) {
      body(step);
      run.Add({.samples = 8});
    }
  }
  std::vector<std::pair<std::string, double>> Prices() {
    std::vector<std::pair<std::string, double>> prices;
    for (const Finding& finding : run.Findings())
      prices.emplace_back(finding.code, std::round(finding.seconds * 1e6) / 1e6);
    return prices;
  }
};

auto Price(const char* code, double seconds) { return testing::Pair(code, seconds); }

TEST_F(Causes, TheInnermostPartHasTheTimeAndTareStaysTare) {
  Train(2, 1, [&](int) {
    Pass(1);
    const PartScope rollout = run.Part("rollout");
    Pass(2);
    In("forward", 4);
    Compile(8);
    run.Count("env_steps", 128);
  });
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["train_part_rest_time"], 2);
  EXPECT_EQ(summary["train_part_rollout_time"], 4);
  EXPECT_EQ(summary["train_part_forward_time"], 8);
  EXPECT_EQ(summary["train_env_steps_per_second"], 16);
  EXPECT_THAT(
      run.MetricsText(),
      HasSubstr(
          R"(steptare_part_seconds_total{run="run",rank="0",prefix="train",part="rollout"} 4)"));
  EXPECT_THAT(
      run.MetricsText(),
      HasSubstr(R"(steptare_units_total{run="run",rank="0",prefix="train",unit="env_steps"} 256)"));
}

TEST_F(Causes, PartsPastTheLimitShareOneName) {
  Train(1, 0, [&](int) {
    for (int i = 0; i < 40; ++i) In("p" + std::to_string(i), 1);
  });
  EXPECT_EQ(run.Summary()["train_part_overflow_time"], 8);
  EXPECT_EQ(Errors(ErrorKind::kLimit), 8);
}

TEST_F(Causes, QuantilesAreRightToTwoPercentAndTheSlowestStepsKeepTheirParts) {
  Train(1000, 0, [&](int step) { In("forward", 1e-3 * (1 + step * 7 % 1000)); });
  const Summary summary = run.Finish();
  for (const int percent : {50, 90, 99})
    EXPECT_NEAR(summary["train_step_time_p" + std::to_string(percent)], percent / 100.0,
                percent * 2e-4);
  const SlowStep slowest = summary.snapshot().Find("train")->slowest.at(0);
  EXPECT_EQ(slowest.step, 858);
  EXPECT_EQ(slowest.parts, (TimeByName{{"forward", std::chrono::seconds(1)}}));
}

TEST_F(Causes, AHealthyRunHasNone) {
  Train(200, 0.002, [&](int) {
    In("forward", 0.03);
    In("backward", 0.06);
    In("optimizer", 0.01);
  });
  EXPECT_THAT(Prices(), IsEmpty());
}

TEST_F(Causes, SeventeenMillisecondsOfWaitingAreNone) {
  Train(17, 0.001, [&](int) { Pass(0.001); });
  EXPECT_THAT(Prices(), IsEmpty());
}

TEST_F(Causes, TheDearestComesFirstWithItsForecastAndAdvice) {
  run.Describe("train.num_workers", "0");
  Train(100, 0.3, [&](int step) {
    Pass(0.1);
    In("gc", 0.2);
    if (step % 10 == 9) Spend(Category::kCheckpoint, 4);
  });
  EXPECT_THAT(Prices(),
              ElementsAre(Price("checkpoint", 40), Price("data_wait", 30), Price("gc", 20)));
  EXPECT_DOUBLE_EQ(run.Findings()[1].speedup, 100 / 70.0);
  EXPECT_THAT(run.Findings()[1].advice, HasSubstr("num_workers=0: try num_workers=2"));
  EXPECT_THAT(run.MetricsText(),
              HasSubstr(R"(steptare_finding_seconds{run="run",rank="0",code="checkpoint"} 40)"));
}

TEST_F(Causes, TheHandOverFromWorkersCountsOnlyIfItIsLargeAndAsksForNoMoreOfThem) {
  run.Describe("train.num_workers", "4");
  Train(1000, 0.002, [&](int) { Pass(0.01); });
  EXPECT_THAT(Prices(), IsEmpty());
  Train(9000, 0.002, [&](int) { Pass(0.002); });
  ASSERT_THAT(Prices(), testing::Contains(Price("data_wait", 20)));
  EXPECT_THAT(run.Findings()[0].advice, HasSubstr("use larger batches"));
}

TEST_F(Causes, RecompilesAreNotChargedAgainAsCompileTime) {
  Train(100, 0, [&](int step) {
    if (step % 20 == 0) Compile(step == 0 ? 30 : 10);
    Pass(0.3);
  });
  EXPECT_THAT(Prices(), ElementsAre(Price("recompiles", 40), Price("compile", 30)));
}

TEST_F(Causes, AWaitInTheFirstStepIsWarmUpAndNoSlowLoader) {
  Train(100, 0, [&](int step) {
    if (step == 0) Spend(Category::kDataWait, 5);
    Pass(0.1);
  });
  ASSERT_THAT(Prices(), ElementsAre(testing::Pair("warmup", testing::DoubleNear(5, 0.01))));
  EXPECT_EQ(run.Summary()["train_runtime"], 15);
}

TEST_F(Causes, AnEvaluationsWaitIsNotChargedAgainAsEvaluation) {
  Train(100, 0, [&](int step) {
    Pass(0.1);
    for ([[maybe_unused]] const int batch :
         run.Loop("eval", Fetches(step % 10 == 0 ? 10 : 0, 0.05)))
      Pass(0.08);
  });
  EXPECT_THAT(Prices(), ElementsAre(Price("eval", 8), Price("data_wait", 5)));
}

TEST_F(Causes, SteadyGrowthIsPricedFromTheFirstStep) {
  Train(400, 0, [&](int step) { Pass(0.1 + 0.001 * step); });
  EXPECT_THAT(Prices(), ElementsAre(testing::Pair("slowdown", testing::DoubleNear(79.8, 1))));
}

TEST_F(Causes, StepsThatGrowSlowerArePricedUnlessTheirWorkGrowsToo) {
  Train(256, 0, [&](int step) { Pass(step < 128 ? 0.1 : 0.3); });
  EXPECT_THAT(Prices(), ElementsAre(testing::Pair("slowdown", testing::DoubleNear(25.6, 0.01))));
  test::ManualRun longer;
  for (const int step : longer.run.Loop("train", longer.Fetches(256))) {
    longer.Pass(step < 128 ? 0.1 : 0.3);
    longer.run.Add({.tokens = step < 128 ? 100 : 300});
  }
  EXPECT_THAT(longer.run.Findings(), IsEmpty());
}

TEST_F(Causes, AnOptimiserIsPricedAtWhatItsAdviceSaves) {
  Train(100, 0, [&](int) {
    In("forward", 0.1);
    In("optimizer", 0.3);
  });
  EXPECT_THAT(Prices(), ElementsAre(Price("optimizer", 29)));
  run.Describe("optimizer", "AdamW(fused=None)");
  EXPECT_THAT(Prices(), ElementsAre(Price("optimizer", 20)));
}

TEST_F(Causes, TheWaitForACoreCountsInEveryPart) {
  Train(100, 0, [&](int) {
    In("forward", 0.07);
    In("optimizer", 0.03);
  });
  Snapshot job = run.Snapshot();
  for (PrefixTotals& prefix : job.prefixes)
    if (prefix.name == "train") prefix.cpu_delay = std::chrono::seconds(5);
  EXPECT_EQ(Findings(job).at(0).code, "cpu_contention");
  EXPECT_DOUBLE_EQ(Findings(job).at(0).seconds, 5);
}

TEST_F(Causes, MemoryThatGrowsTellsTheStepsLeft) {
  Snapshot job{.memory = {{"available", 5e9}}};
  for (int i = 1; i <= 12; ++i)
    job.memory_trend.push_back({.global_step = std::int64_t{100} * i, .host = 1e9 + 1e8 * i});
  EXPECT_THAT(
      Findings(job).at(0).text,
      HasSubstr("1.0 MB a step, and is at 2.2 GB. At that rate it runs out in about 5,000 steps."));
  for (MemoryMark& mark : job.memory_trend) mark.host = std::min(mark.host, 1.6e9);
  EXPECT_THAT(Findings(job), IsEmpty());
}

TEST_F(Causes, InAHangTheGrossRateFalls) {
  Train(11, 0, [&](int step) {
    Pass(step < 10 ? 1 : 30);
    if (step < 10) return;
    EXPECT_THAT(run.MetricsText(), HasSubstr("steptare_samples_per_second{run=\"run\",rank=\"0\","
                                             "prefix=\"train\",basis=\"gross\"} 2\n"));
    EXPECT_EQ(run.Summary()["train_samples_per_second"], 8);
  });
}

TEST_F(Causes, TheTrainingPrefixAndTheLossAreNeverCrowdedOut) {
  for (int i = 0; i < 300; ++i) {
    const Scope phase = run.Phase("p" + std::to_string(i));
    run.Record("s" + std::to_string(i), 1);
  }
  Train(3, 0, [&](int) { run.Record("loss", 2); });
  EXPECT_EQ(run.Snapshot().global_step, 3);
  EXPECT_EQ(run.Snapshot().Find("train")->scalars.at("loss"), 2);
}

}  // namespace
}  // namespace steptare
