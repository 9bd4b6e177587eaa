// Kinds of fault that people have reported in other throughput meters, with made-up numbers.
#include <thread>

#include "tests/support/manual_run.h"

namespace steptare {
namespace {

class KnownFaults : public test::ManualRun, public testing::Test {};

TEST_F(KnownFaults, ACompileInTheFirstEvalBatchIsNotEvalTime) {
  for (const int i : run.Loop("eval", Fetches(5))) {
    if (i == 0) Compile(6);
    Pass(0.1);
    run.Add({.samples = 80});
  }
  EXPECT_EQ(run.Summary()["eval_samples_per_second"], 800);
  EXPECT_EQ(run.Summary()["eval_jit_compilation_time"], 6);
}

TEST_F(KnownFaults, ARecompileForAShortLastBatchIsTakenOffToo) {
  for (const int i : run.Loop("train", Fetches(4))) {
    if (i == 0) Compile(5);
    if (i == 3) Compile(4);
    Pass(0.1);
    run.Add({.samples = i == 3 ? 3 : 8});
  }
  EXPECT_EQ(run.Summary()["train_samples_per_second"], 67.5);
  EXPECT_EQ(run.Summary()["train_steady_samples_per_second"], 80);
  EXPECT_EQ(run.Summary()["train_compiles"], 2);
}

TEST_F(KnownFaults, ABackwardCompileOnAutogradsThreadBlocksTheLoop) {
  for ([[maybe_unused]] const int i : run.Loop("train", Fetches(1))) {
    Compile(8);
    Pass(0.1);
    std::thread([&] {
      pthread_setname_np(pthread_self(), "pt_autograd_0");
      const auto span = run.compiles().Begin("torch_compile");
      Pass(4);
    }).join();
  }
  EXPECT_EQ(run.Summary()["train_jit_compilation_time"], 12);
  EXPECT_EQ(run.Summary()["train_runtime"], 0.1);
}

TEST(KnownFaultsOnResume, OnlyTheStepsOfThisProcessCount) {
  test::ManualRun manual({.first_step = 180});
  for ([[maybe_unused]] const int i : manual.run.Loop("train", manual.Fetches(20))) {
    manual.Pass(0.1);
    manual.run.Add({.samples = 8});
  }
  EXPECT_EQ(manual.run.Summary()["train_samples_per_second"], 80);
  EXPECT_EQ(manual.run.Snapshot().global_step, 200);
}

TEST_F(KnownFaults, SavesAndEvalsAreInGrossAndNotInNet) {
  for ([[maybe_unused]] const int i : run.Loop("train", Fetches(2))) {
    Pass(5);
    run.Add({.samples = 4000});
    Spend(Category::kCheckpoint, 3);
    const auto eval = run.Phase("eval");
    Pass(2);
  }
  EXPECT_EQ(run.Summary()["train_samples_per_second"], 800);
  EXPECT_EQ(run.Summary()["train_gross_samples_per_second"], 400);
}

TEST_F(KnownFaults, AccumulatedBatchesAllCount) {
  for ([[maybe_unused]] const int i : run.Loop("train", Fetches(24), {.batches_per_step = 8})) {
    Pass(0.25);
    run.Add({.samples = 4});
  }
  EXPECT_EQ(run.Summary()["train_samples_per_second"], 16);
  EXPECT_EQ(run.Summary()["train_steps_per_second"], 0.5);
}

TEST_F(KnownFaults, PaddedRealAndLossTokensAreKeptApart) {
  for ([[maybe_unused]] const int i : run.Loop("train", Fetches(1))) {
    Pass(0.5);
    run.Add({.tokens = 8 * 16, .padded_tokens = 8 * 64, .loss_tokens = 8 * 6});
  }
  EXPECT_EQ(run.Summary()["train_padded_tokens_per_second"], 1024);
  EXPECT_EQ(run.Summary()["train_tokens_per_second"], 256);
  EXPECT_EQ(run.Summary()["train_loss_tokens_per_second"], 96);
}

TEST_F(KnownFaults, AHangShowsAsAgeAndTheEndAsFinished) {
  using testing::HasSubstr;
  const auto phase = run.Phase("train");
  for (int i = 0; i < 40; ++i) {
    const auto step = run.Step();
    Pass(1);
    run.Add({.samples = 100});
  }
  Pass(20);
  EXPECT_THAT(run.MetricsText(),
              HasSubstr("steptare_last_step_age_seconds{run=\"run\",rank=\"0\"} 20\n"));
  run.Finish();
  EXPECT_THAT(run.MetricsText(), HasSubstr("steptare_finished{run=\"run\",rank=\"0\"} 1\n"));
  EXPECT_THAT(run.MetricsText(),
              HasSubstr("steptare_samples_total{run=\"run\",rank=\"0\",prefix=\"train\"} 4000\n"));
}

}  // namespace
}  // namespace steptare
