// What is known of compiles, the comparison with eager steps, and their findings, on the manual
// clock.
#include "account/snapshot/headline.h"
#include "tests/support/manual_run.h"
#include "trainer/eager_trial.h"
#include "views/compiles_text.h"

namespace steptare {
namespace {

using std::chrono::seconds;
using testing::AllOf, testing::HasSubstr, testing::Not;

struct Compiling : testing::Test, test::ManualRun {
  void Train(int steps, const std::function<void(int)>& body) {
    for (const int step : run.Loop("train", Fetches(steps, 0))) {
      body(step);
      run.Add({.samples = 8});
    }
  }
  // One second of tracing, and then the kernels.
  void CompileF(double kernels, CompileNote note = {}, const std::string& reason = "",
                const std::string& function = "f") {
    CompileSpan span = run.compiles().Begin("torch_compile");
    span.Note({.stage = "tracing"});
    Pass(1);
    const bool is_hit = note.cache_hits > 0;
    note.stage = "building kernels";
    span.Note(std::move(note));
    Pass(kernels);
    span.End({function, reason, is_hit});
  }
  Finding Found(const std::string& code) {
    const std::vector<Finding> all = run.Findings();
    const auto found = std::ranges::find(all, code, &Finding::code);
    return found == all.end() ? Finding() : *found;
  }
  Summary Compare(int steps, double compiled, double eager) {
    internal::EagerTrial trial(internal::RunCore::Of(run));
    Train(steps, [&](int step) {
      const bool is_eager = trial.BeforeCall();
      if (step == 0) CompileF(29, {.cache_misses = 1});
      Pass(is_eager ? eager : compiled);
    });
    trial.End();
    return run.Finish();
  }
};

TEST_F(Compiling, APhaseThatIsFoldedIntoTrainingKeepsItsRecompiles) {
  Train(9, [&](int) {  // From the sixth step on, a compile is a recompile.
    Compile(1);
    Pass(1);
    const auto phase = run.Phase("forward");
    const auto step = run.Step();
    Compile(2);
    Pass(10);
  });
  const Snapshot end = run.Finish().snapshot();
  const Snapshot whole = internal::Folded(end);
  ASSERT_EQ(whole.Find("forward"), nullptr);
  EXPECT_EQ(whole.Find("train")->recompiles, 8);
  EXPECT_EQ(whole.Find("train")->recompile_time, seconds(12));
}

TEST_F(Compiling, StagesAddUpToTheCompileTimeThoughSpansNest) {
  Train(1, [&](int) {
    CompileSpan outer = run.compiles().Begin("torch_compile");
    outer.Note({.stage = "lowering"});
    Pass(1);
    CompileF(2, {}, "", "kernel");
    Pass(4);
    outer.End({"f"});
    Compile(8);
  });
  const Snapshot end = run.Finish().snapshot();
  ASSERT_EQ(end.compiled_functions.size(), 1);
  const TimeByName stages = {
      {"lowering", seconds(5)}, {"tracing", seconds(1)}, {"building kernels", seconds(2)}};
  EXPECT_EQ(end.compiled_functions[0].stages, stages);
  EXPECT_EQ(end.compile_stages.at("other"), seconds(8));
  EXPECT_EQ(end.Find("train")->time[Category::kCompile], seconds(16));
}

TEST_F(Compiling, ARemnantIsCompileTimeAndNoFurtherCompile) {
  Train(1, [&](int) {
    CompileF(1);
    Pass(4);
    const Duration now = run.compiles().Now();
    run.compiles().Report("torch_compile", now - seconds(1), now, Blocking::kYes, {},
                          {.continues = true});
  });
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["train_jit_compilation_time"], 3);
  EXPECT_EQ(summary["train_compiles"], 1);
}

TEST_F(Compiling, TheListsStayShortAndTheTotalsWhole) {
  Train(100, [&](int step) {
    CompileF(step == 3 ? 50 : 1, {}, "", "f" + std::to_string(step));
    for (int i = 0; i < 2; ++i) run.compiles().AddGraphBreak("a.py:" + std::to_string(step), "why");
  });
  const Summary summary = run.Finish();
  const Snapshot& end = summary.snapshot();
  EXPECT_EQ(end.compiled_functions.size(), 24);
  EXPECT_EQ(end.compiled_functions[0].name, "f3");
  EXPECT_EQ(end.compile_stages.at("building kernels"), seconds(149));
  EXPECT_EQ(summary["graph_breaks"], 100);
  EXPECT_THAT(internal::CompilingText(end), HasSubstr("elsewhere: 76 more"));
}

TEST_F(Compiling, ARecompileInTheSecondStepIsOneAndIsNotExpectedAgain) {
  Train(10, [&](int step) {
    if (step == 0) CompileF(9), CompileF(9, {}, "a block differs");
    if (step == 1) CompileF(29, {}, "x changed in dimension 0 from 4 to 5");
    Pass(1);
  });
  EXPECT_EQ(Found("recompiles").seconds, 30);
  EXPECT_THAT(Found("recompiles").text, HasSubstr("f: x changed in dimension 0 from 4 to 5"));
  EXPECT_THAT(Found("recompiles").advice, HasSubstr("dynamic=True"));
  EXPECT_EQ(Found("compile").seconds, 20);
  EXPECT_EQ(run.Snapshot().Find("train")->CompileAtStart(), seconds(50));
}

TEST_F(Compiling, EagerStepsArePricedAgainstTheCompiledOnesButTheFirst) {
  Train(100, [&](int step) {
    if (step == 8) {
      CompileF(0, {.at_limit = true}, "tag changed from 7 to 8");
      run.compiles().SetRecompileLimitReached();
    }
    const bool is_eager = step >= 8 && step % 10 != 0;
    run.compiles().CountEagerCalls(is_eager ? 2 : 0);
    Pass(step == 0 ? 3 : is_eager ? 4 : 1);
  });
  EXPECT_EQ(run.Summary()["train_eager_steps"], 83);
  EXPECT_EQ(run.Findings().front().code, "recompile_limit");
  EXPECT_EQ(Found("recompile_limit").seconds, 83 * 3);
  EXPECT_THAT(Found("recompile_limit").text,
              AllOf(HasSubstr("83 of 100 steps"), HasSubstr("4 s each, against 1 s"),
                    HasSubstr("tag changed from 7 to 8")));
}

TEST_F(Compiling, TheLimitIsNamedThoughItsStepsCannotBeCounted) {
  run.compiles().SetRecompileLimitReached();
  Train(3, [&](int) { CompileF(0), Pass(100); });
  EXPECT_EQ(Found("recompile_limit").code, "recompile_limit");
  EXPECT_FALSE(run.Summary().values().contains("train_eager_steps"));
}

TEST_F(Compiling, AWarmCacheGetsNoAdviceToKeepOne) {
  Train(3, [&](int step) {
    if (step == 0) CompileF(4, {.cache_hits = 2, .saved = seconds(20)});
    Pass(1);
  });
  EXPECT_THAT(Found("compile").advice, AllOf(HasSubstr("was warm"), HasSubstr("--against-eager"),
                                             Not(HasSubstr("--compile-cache"))));
  EXPECT_EQ(run.Summary()["compile_time_saved"], 20);
}

TEST_F(Compiling, AMissThatHasAReasonIsChargedAllButTracing) {
  Train(3, [&](int step) {
    if (step == 0) CompileF(20, {.cache_misses = 1, .miss_reason = "threads was 1 and is 2"});
    Pass(1);
  });
  EXPECT_EQ(run.Findings().size(), 1);
  EXPECT_EQ(Found("cache_miss").seconds, 20);
  EXPECT_THAT(Found("cache_miss").text, HasSubstr("threads was 1 and is 2"));
}

TEST_F(Compiling, RepeatedBlocksAreToBeCompiledOnce) {
  Train(3, [&](int step) {
    if (step == 0) CompileF(20, {.block = "Block", .copies = 12, .cache_misses = 1});
    Pass(1);
  });
  EXPECT_THAT(Found("compile").text, HasSubstr("12 equal copies of Block"));
  EXPECT_THAT(Found("compile").advice,
              AllOf(HasSubstr("Compile Block once"), HasSubstr("--compile-cache")));
}

TEST_F(Compiling, TheTrialGivesTheRatioAndLeavesTheNetRateAsItWas) {
  const Summary summary = Compare(200, 1, 1.25);
  EXPECT_DOUBLE_EQ(summary["train_compile_speedup"], 1.25);
  EXPECT_NEAR(summary["train_compile_break_even_steps"], 120, 1);
  EXPECT_EQ(summary["train_samples"], 1600);
  EXPECT_DOUBLE_EQ(summary["train_samples_per_second"], 8);
  EXPECT_DOUBLE_EQ(summary["train_steady_samples_per_second"], 8);
  EXPECT_DOUBLE_EQ(summary["train_gross_samples_per_second"], 1600.0 / (30 + 120 + 100));
}

TEST_F(Compiling, AStepThatTheRunNeverReachedIsNotSaidToHavePaidBack) {
  Compare(60, 1, 1.25);
  EXPECT_THAT(Found("compile").text, HasSubstr("so compiling pays back at step 120."));
}

TEST_F(Compiling, CompilingThatLosesIsChargedItsStepsAndItsCompiles) {
  const Summary summary = Compare(43, 2, 1);
  EXPECT_DOUBLE_EQ(summary["train_samples_per_second"], 4);
  EXPECT_FALSE(summary.values().contains("train_compile_break_even_steps"));
  ASSERT_EQ(run.Findings().size(), 1);
  EXPECT_DOUBLE_EQ(Found("slower_than_eager").seconds, 30 + (43 - 19) * 1);
}

TEST_F(Compiling, FastEagerStepsAtTheStartAreNoSignOfASlowdown) {
  Compare(700, 10, 1);
  EXPECT_EQ(run.Findings().size(), 1);
}

TEST_F(Compiling, ARunTooShortForTheTrialHasNoRatio) {
  EXPECT_FALSE(Compare(32, 1, 2).values().contains("train_compile_speedup"));
}

}  // namespace
}  // namespace steptare
