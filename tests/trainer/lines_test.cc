// Sampled stacks: how they are kept, which line each is charged to, and the findings on them.
#include "job/lines.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "job/compare.h"
#include "steptare/finding.h"
#include "trainer/lines/line_book.h"
#include "trainer/lines/telling_frames.h"
#include "views/lines_text.h"

namespace steptare::internal {
namespace {

using testing::DoubleNear, testing::ElementsAre, testing::HasSubstr, testing::Not, testing::Pair;

Duration Secs(double seconds) { return Duration(std::llround(seconds * 1e9)); }

// A job whose time is just that of the stacks that it is given.
struct SampledJob {
  Snapshot job{.prefixes = {{.name = "none"}, {.name = "train", .steps = 100, .stack_steps = 100}}};
  PrefixTotals& train = job.prefixes[1];

  SampledJob& Has(double seconds, const std::string& key, int samples = 0) {
    const TimeSlot slot = CodeStack::Of(key).slot;
    for (const Category category : kCategories) {
      if (Name(category) == slot.category) train.time[category] += Secs(seconds);
    }
    if (!slot.part.empty() && slot.part != kRestPart) train.parts[slot.part] += Secs(seconds);
    job.wall = train.gross += Secs(seconds);
    train.stacks += key + " " + std::to_string(std::llround(seconds * 1e6)) + " " +
                    std::to_string(samples > 0 ? samples : std::lround(seconds * 100)) + "\n";
    return *this;
  }
  // 3 s in forward and 6 s in backward.
  SampledJob& HasModel() {
    return Has(3, "step;forward;+main|t.py|1;+forward|m.py|5;[native]")
        .Has(6, "step;backward;+main|t.py|2;[native]");
  }
  void HasLoader(const std::string& workers, double idle_cores) {
    job.setup["train.num_workers"] = workers;
    job.cores = 8;
    job.cpu["idle"] = train.idle_cores = Secs(idle_cores * Seconds(train.Net()));
  }
  std::vector<std::pair<std::string, double>> Lines() const {
    std::vector<std::pair<std::string, double>> lines;
    for (const CostlyLine& line : Profile(job.prefixes).Lines())
      lines.emplace_back(LineText(line.at), std::round(line.seconds * 1e6) / 1e6);
    return lines;
  }
  std::vector<std::pair<std::string, double>> Prices() const {
    std::vector<std::pair<std::string, double>> prices;
    for (const Finding& finding : Findings(job))
      prices.emplace_back(finding.code, std::round(finding.seconds * 1e6) / 1e6);
    return prices;
  }
  Finding Top() const { return Findings(job).at(0); }
};

struct Sampled : testing::Test, SampledJob {};

TEST(StackTable, AnyNameComesBackFromTheText) {
  const CodeStack stack{{"step", "a;b"},
                        {{CodeFrame::kOwn, "f|%3B \"数\\", "my dir;1 2/t.py", 7},
                         {CodeFrame::kCallee, "g", "x.py"},
                         MarkFrame(kWaitMark)}};
  StackTable table;
  table.Add(stack.Key(), {2, 0.5});
  const StackTable read(table.Text() + "torn\n 1 1\nstep;rest -4 x\n");
  const auto& [key, weight] = *read.entries().rbegin();
  EXPECT_EQ(CodeStack::Of(key).frames, stack.frames);
  EXPECT_EQ(CodeStack::Of(key).slot, stack.slot);
  EXPECT_EQ(weight.seconds, 2);
  EXPECT_EQ(weight.Samples(), 8);
}

TEST(StackTable, ItKeepsItsSizeAndItsSecondsAndALineThatTurnsHotLate) {
  std::minstd_rand random(1);
  StackTable table;
  const std::string hot = "step;rest;+main|t.py|1;+late|t.py|2;[Python]";
  for (int i = 1; i <= 20'000; ++i) {
    const std::string line = std::to_string(random() % 3000);
    table.Add(
        i > 19'000 && i % 4 == 0 ? hot : "step;rest;+main|t.py|1;+f|u.py|" + line + ";[Python]",
        {1, 1});
    if (i % 48 == 0) table.Shrink(8000);
  }
  table.Shrink(8000);
  double seconds = 0;
  for (const auto& [key, weight] : table.entries()) seconds += weight.seconds;
  EXPECT_EQ(seconds, 20'000);
  EXPECT_LE(table.Text().size(), 8000);
  EXPECT_GT(table.entries().at(hot).seconds, 200);
}

struct Sharing : testing::Test {
  Snapshot now{.prefixes = {{.name = "none"}, {.name = "train"}}};
  LineBook book{now};

  // Samples of 10 ms that take the loop to be in `rest` of train. Their time is pending.
  void Sample(int count, const std::string& function, Category category = Category::kStep) {
    const TimeSlot slot{std::string(Name(category)), category == Category::kStep ? "rest" : ""};
    for (int i = 0; i < count; ++i) {
      now.wall += Secs(0.01);
      (IsTare(category) ? now.prefixes[1].time[category] : now.pending) += Secs(0.01);
      book.Add({now.wall, 0.01, 1, slot, IsTare(category),
                CodeStack{slot, {{CodeFrame::kOwn, function, "t.py", 1}}}.Key()});
    }
  }
  void Book(int prefix, Category category, double seconds) {
    now.prefixes[prefix].time[category] += Secs(seconds);
    now.pending -= std::min(now.pending, Secs(seconds));
  }
  std::map<std::string, double> Shared() {
    book.Share(now);
    book.Fill(now);
    std::map<std::string, double> seconds;
    for (const PrefixTotals& prefix : now.prefixes) {
      const StackTable table(prefix.stacks);
      for (const auto& [key, weight] : table.entries()) {
        const CodeStack stack = CodeStack::Of(key);
        seconds[prefix.name + " " + stack.slot.category + " " + stack.frames[0].function] =
            weight.seconds;
      }
    }
    return seconds;
  }
};

TEST_F(Sharing, TheExactSecondsGoToTheSamplesOnceTheyAreBooked) {
  Sample(30, "f");
  Sample(10, "g");
  EXPECT_THAT(Shared(), testing::IsEmpty());
  Book(1, Category::kStep, 0.44);
  EXPECT_THAT(Shared(), ElementsAre(Pair("train step f", 0.33), Pair("train step g", 0.11)));
}

TEST_F(Sharing, WhatCameAfterTheLoopIsNotChargedToIt) {
  Sample(40, "f");
  Book(1, Category::kStep, 0.4);
  Shared();
  Sample(500, "plot");
  Book(0, Category::kOther, 5);
  EXPECT_THAT(Shared(), ElementsAre(Pair("none other plot", 5), Pair("train step f", 0.4)));
}

TEST_F(Sharing, ACompileThatIsReportedLateTakesItsSamplesAlong) {
  Sample(300, "jitted");
  Book(1, Category::kCompile, 3);
  EXPECT_THAT(Shared(), ElementsAre(Pair("train compile jitted", 3)));
}

TEST_F(Sharing, SamplesFromBeforeACompileWaitForTheirStep) {
  Sample(20, "before");
  Sample(100, "compiled", Category::kCompile);
  Sample(20, "after");
  EXPECT_THAT(Shared(), ElementsAre(Pair("train compile compiled", 1)));
  Book(1, Category::kStep, 0.4);
  EXPECT_THAT(Shared(), testing::Contains(Pair("train step before", 0.2)));
}

TEST_F(Sharing, AHangOfAnyLengthIsChargedToItsLinesAtTheEnd) {
  Sample(10'000, "first");
  Sample(30'000, "second");
  Book(1, Category::kStep, 400);
  EXPECT_THAT(Shared(), ElementsAre(Pair("train step first", DoubleNear(100, 1)),
                                    Pair("train step second", DoubleNear(300, 1))));
}

std::string Kept(std::vector<Frame> inward, Doing doing, bool in_model = true) {
  for (Frame& frame : inward) {
    frame.in_program = frame.file.find('/') == std::string::npos;
    if (frame.file.starts_with('/')) frame.file.insert(0, "/env/lib/python3.13");
    if (!frame.file.starts_with('/') && !frame.in_program)
      frame.file.insert(0, "/env/site-packages/");
  }
  std::ranges::reverse(inward);
  return CodeStack{{}, TellingFrames().Of(inward, doing, in_model)}.Key().substr(2);
}

TEST(TellingFrames, ArithmeticIsToldFromPythonAndFromWaits) {
  const Frame own{"forward", "m.py", 3};
  const Frame call{"_call_impl", "torch/nn/modules/module.py", 9};
  const Frame layer{"forward", "torch/nn/modules/linear.py", 5};
  EXPECT_EQ(Kept({own, call, layer}, Doing::kHoldsGil),
            "+forward|m.py|3;=forward|torch/nn/modules/linear.py;[native]");
  EXPECT_THAT(Kept({own, layer}, Doing::kHoldsGil, /*in_model=*/false),
              testing::EndsWith("[Python]"));
  EXPECT_EQ(Kept({call, own}, Doing::kRuns), "+forward|m.py|3;[native]");
  EXPECT_EQ(Kept({own}, Doing::kWaitsForLock), "+forward|m.py|3;[native]");
  EXPECT_EQ(Kept({own}, Doing::kHoldsGil), "+forward|m.py|3;[Python]");
  EXPECT_EQ(Kept({own}, Doing::kWaitsForSystem), "+forward|m.py|3;[waits]");
  EXPECT_EQ(Kept({own, {"wait", "/threading.py", 1}}, Doing::kWaitsForLock),
            "+forward|m.py|3;=wait|threading.py;[waits]");
  EXPECT_EQ(Kept({own, {"sort", "numpy/core.py", 2}}, Doing::kRuns),
            "+forward|m.py|3;-sort|numpy/core.py|2;[Python]");
}

TEST(TellingFrames, AWorkerHasNoneOfItsParentsAndARecursionIsCut) {
  EXPECT_EQ(Kept({{"main", "t.py", 1},
                  {"_bootstrap", "/multiprocessing/process.py", 2},
                  {"_worker_loop", "torch/utils/data/_utils/worker.py", 3},
                  {"__getitem__", "d.py", 4}},
                 Doing::kHoldsGil),
            "[worker];+__getitem__|d.py|4;[Python]");
  EXPECT_EQ(std::ranges::count(Kept(std::vector<Frame>(900, {"f", "t.py", 1}), Doing::kRuns), '+'),
            14);
}

TEST_F(Sampled, TheInnermostOwnLineIsChargedWithWhatItCalls) {
  HasModel().Has(2, "step;rest;+main|t.py|3;+log|t.py|9;-log|wandb/run.py|4;=send|ssl.py;[waits]");
  Has(0.04, "step;rest;+main|t.py|4;[Python]");
  EXPECT_THAT(Lines(), ElementsAre(Pair("t.py:2 in main", 6), Pair("m.py:5 in forward", 3),
                                   Pair("t.py:9 in log", 2)));
  EXPECT_EQ(CallsText(Profile(job.prefixes).Lines()[2]),
            "log (wandb/run.py), down to send (ssl.py)");
  EXPECT_THAT(FoldedStacks(job), HasSubstr("train;step;backward;main (t.py:2);[native] 6000000\n"));
}

TEST_F(Sampled, InAJobThatIsAllLibraryItIsTheInnermostLineOfThePackageThatWorks) {
  const std::string fit = ";+<module>|t.py|1;-train|trl/sft.py|2;-loop|hf/trainer.py|3";
  Has(3, "step;forward" + fit + ";-loss|hf/trainer.py|4;-forward|hf/gpt.py|5;[native]");
  Has(6, "step;backward" + fit + ";-step|hf/trainer.py|6;-backward|acc/a.py|7;[native]");
  Has(2,
      "data_wait;" + fit + ";[worker];-get|tv/mnist.py|8;-resize|tv/f.py|9;-r|PIL/I.py|1;[Python]");
  EXPECT_THAT(Lines(),
              ElementsAre(Pair("hf/trainer.py:6 in step", 6), Pair("hf/gpt.py:5 in forward", 3),
                          Pair("tv/f.py:9 in resize", 2)));
}

TEST_F(Sampled, TheErrorIsThatOfAShareOfAnExactTime) {
  Has(5, "step;rest;+f|t.py|1;[Python]", 50).Has(5, "step;rest;+g|t.py|2;[Python]", 50);
  // 10 s times the root of a quarter over 100 samples, and one sample more.
  EXPECT_NEAR(Profile(job.prefixes).Lines()[0].error, 1.96 * std::hypot(0.5, 0.1), 1e-9);
}

TEST_F(Sampled, OldStacksGrowWithTheStepsButNotWithAHang) {
  Has(4, "step;rest;+f|t.py|1;[Python]");
  train.time[Category::kStep] += Secs(100);
  EXPECT_THAT(Lines(), ElementsAre(Pair("t.py:1 in f", 4)));
  train.steps = 150;
  EXPECT_THAT(Lines(), ElementsAre(Pair("t.py:1 in f", 6)));
}

TEST_F(Sampled, AModelsArithmeticAndItsLossAreNoFault) {
  HasModel().Has(8, "step;rest;+main|t.py|3;[loss]");
  EXPECT_THAT(Prices(), testing::IsEmpty());
}

TEST_F(Sampled, WithoutAForwardToTellByNoArithmeticIsAFault) {
  Has(8, "step;rest;+main|t.py|3;[native]").Has(6, "step;backward;+main|t.py|2;[native]");
  EXPECT_THAT(Prices(), testing::IsEmpty());
}

TEST_F(Sampled, AFunctionIsPricedWithAllThatItCallsAndTheGainIsOverThePhases) {
  job.prefixes[0].gross = job.prefixes[0].time[Category::kOther] = Secs(1000);
  HasModel().Has(5, "step;rest;+main|t.py|3;+average|t.py|8;[native]");
  Has(1, "step;rest;+main|t.py|3;+average|t.py|9;+copy|u.py|1;[Python]");
  Has(5, "step;forward;+main|t.py|1;+forward|m.py|6;[Python]");
  EXPECT_THAT(Prices(), ElementsAre(Pair("hot_code", 6), Pair("hot_code", 5)));
  EXPECT_DOUBLE_EQ(Top().speedup, 20 / 14.0);
  EXPECT_THAT(Top().text, HasSubstr("30.0 % of the time in phases"));
  EXPECT_THAT(Top().text, HasSubstr("at t.py:8 in average. It is called from t.py:3 in main."));
}

TEST_F(Sampled, SmallOperationsAfterForwardAreOneFindingWithThePythonBetweenThem) {
  HasModel();
  for (const std::string line : {"7", "8"}) {
    Has(1, "step;rest;+main|t.py|1;+act|t.py|" + line + ";=sample|torch/d.py;[Python]");
    Has(1, "step;rest;+main|t.py|1;+act|t.py|" + line + ";=sample|torch/d.py;[loss]");
  }
  EXPECT_THAT(Prices(), ElementsAre(Pair("hot_code", 4)));
  EXPECT_THAT(Top().text, HasSubstr("in act"));
}

TEST_F(Sampled, ManySmallLinesAreOneFinding) {
  HasModel();
  for (const std::string line : {"3", "4", "5", "6"})
    Has(1.5, "step;rest;+main|t.py|" + line + ";[waits]");
  EXPECT_THAT(Prices(), ElementsAre(Pair("hot_code", 6)));
}

TEST_F(Sampled, TooFewSamplesATinyStepAndTheFirstStepGiveNoFinding) {
  HasModel().Has(9, "step;rest;+main|t.py|3;[waits]", 19);
  Has(9, "step;rest;[first step];+main|t.py|4;[Python]");
  EXPECT_THAT(Prices(), testing::IsEmpty());
  Has(9, "step;rest;+main|t.py|5;[Python]");
  train.steps = train.stack_steps = 100'000;
  EXPECT_THAT(Prices(), testing::IsEmpty());
}

TEST_F(Sampled, InferenceIsNamedByTheLineThatAsksForIt) {
  HasModel().Has(9, "step;inference;+main|t.py|3;+sample|t.py|7;+forward|m.py|5;[native]");
  EXPECT_THAT(Prices(), ElementsAre(Pair("hot_code", 9)));
  EXPECT_THAT(Top().text,
              HasSubstr("called from t.py:3 in main. It calls a model without gradients"));
}

TEST_F(Sampled, OnADeviceALineCostsOnlyWhatTheDeviceWasIdle) {
  Has(1, "step;forward;+main|t.py|1;[native]").Has(9, "step;rest;+main|t.py|3;[waits]");
  train.device_busy = Secs(10);
  EXPECT_THAT(Prices(), testing::IsEmpty());
  train.device_busy = Secs(7);
  train.device_idle = Secs(3);
  EXPECT_THAT(Prices(), ElementsAre(Pair("hot_code", 3)));
}

TEST_F(Sampled, AnItemIsNamedAtThePriceOfTheIdleDevice) {
  Has(1, "step;forward;+main|t.py|1;[native]").Has(9, "step;rest;+main|t.py|3;[native]");
  train.device_busy = Secs(8);
  train.device_idle = Secs(2);
  EXPECT_THAT(Prices(), ElementsAre(Pair("device_idle", 2)));
  EXPECT_THAT(Top().text, HasSubstr("t.py:3"));
}

TEST_F(Sampled, TheWaitForACoreComesOffWhatComputesAndAsksForNoWorker) {
  Has(6, "data_wait;;+get|d.py|1;[Python]").Has(6, "step;rest;+main|t.py|3;[Python]");
  Has(4, "step;rest;+main|t.py|4;[waits]").HasLoader("0", 0);
  train.cpu_delay = Secs(6);
  EXPECT_THAT(Prices(), ElementsAre(Pair("cpu_contention", 6), Pair("hot_code", 4),
                                    Pair("data_wait", 3), Pair("hot_code", 3)));
  EXPECT_THAT(Findings(job)[2].advice, HasSubstr("More workers would find no core"));
}

TEST_F(Sampled, ALoaderThatWaitsGetsWorkersInTheFrameworksWordsWithoutACore) {
  HasModel().Has(18, "data_wait;;+get|d.py|1;[waits]").HasLoader("0", 0);
  job.setup["framework"] = "transformers";
  EXPECT_EQ(Top().advice, "The loader has dataloader_num_workers=0: try dataloader_num_workers=3.");
}

TEST_F(Sampled, WorkersThatAreNotBusyAreEnough) {
  HasModel().Has(9, "data_wait;;+main|t.py|1;[loader];[waits]").HasLoader("3", 4);
  EXPECT_THAT(Top().advice, HasSubstr("however many there are"));
}

TEST_F(Sampled, AWaitAtEachEpochsStartAsksForNoWorkerAndNothingThatIsSet) {
  HasModel().Has(9, "data_wait;;[worker];+get|d.py|1;[waits]").HasLoader("2", 4);
  train.passes = 10;
  train.first_batches = Secs(8);
  EXPECT_THAT(Top().text, HasSubstr("first batch of each of its 10 passes"));
  EXPECT_THAT(Top().advice, HasSubstr("persistent_workers=True"));
  job.setup["train.persistent_workers"] = "True";
  EXPECT_THAT(Top().advice, Not(HasSubstr("_workers")));
}

TEST_F(Sampled, NoSyncIsAdvisedOnlyWhereAStepReducesMoreThanOnce) {
  HasModel().Has(9, "step;communication;+main|t.py|2;[native]");
  train.reductions = 400;
  EXPECT_THAT(Top().text, HasSubstr("reduces the gradients 4 times"));
  EXPECT_THAT(Top().advice, HasSubstr("no_sync"));
  train.reductions = 100;
  EXPECT_THAT(Top().advice, Not(HasSubstr("no_sync")));
}

TEST_F(Sampled, PreparingIsNamedButForOurOwnProfile) {
  HasModel().Has(9, "prepare;;+main|t.py|1;[loader];+read|d.py|2;[waits]");
  EXPECT_THAT(Top().text, HasSubstr("Preparing took 50.0 %"));
  job.first_step = 700;
  EXPECT_THAT(Top().text, HasSubstr("To resume at step 700, it read and skipped"));
  job.profiling = Secs(9);
  EXPECT_THAT(Prices(), testing::IsEmpty());
}

TEST_F(Sampled, ASlowModeIsNamedOnceAndPricedWhereSamplesShowIt) {
  HasModel().job.setup["slow_modes"] = "anomaly launch_blocking from_a_later_release";
  EXPECT_THAT(Prices(), ElementsAre(Pair("setting", 0), Pair("setting", 0)));
  Has(9, "step;forward;+main|t.py|1;[anomaly detection];[native]");
  EXPECT_THAT(Prices(), ElementsAre(Pair("setting", 9), Pair("setting", 0)));
}

TEST_F(Sampled, ASlowRanksLineIsTheOneThatTheOthersLack) {
  SampledJob other;
  other.HasModel().Has(4, "step;communication;+main|t.py|2;[native]");
  const std::array<const PrefixTotals*, 1> others = {&other.train};
  EXPECT_EQ(DifferingLine(HasModel().train, others), "");
  EXPECT_EQ(DifferingLine(Has(4, "step;rest;+log|t.py|7;[waits]").train, others), "t.py:7 in log");
}

TEST_F(Sampled, ALineThatAnEditMovedHasNotChanged) {
  SampledJob edited;
  edited.Has(3, "step;forward;+main|copy.py|2;+forward|m.py|9;[native]");
  edited.Has(6, "step;backward;+main|copy.py|3;[native]").Has(1, "step;rest;+log|t.py|8;[waits]");
  HasModel().Has(5, "step;rest;+log|t.py|7;[waits]");
  const std::vector<LineChange> changes =
      LineChanges({.base = {.sum = train, .rate = 100 / 14.0, .setup = {{"script", "1"}}},
                   .next = {.sum = edited.train, .rate = 10, .setup = {{"script", "2"}}}});
  ASSERT_EQ(changes.size(), 1);
  EXPECT_EQ(changes[0].next_line, "t.py:8 in log");
  EXPECT_NEAR(changes[0].next - changes[0].base, -0.04, 1e-9);
}

TEST_F(Sampled, TheStacksOfAttemptsAddUp) {
  const PrefixTotals first = Has(2, "step;rest;+f|t.py|1;[Python]").train;
  train += first;
  EXPECT_THAT(Lines(), ElementsAre(Pair("t.py:1 in f", 4)));
}

}  // namespace
}  // namespace steptare::internal
