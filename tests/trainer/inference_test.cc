// The state machine of inferred loops, on recorded events.
#include <random>
#include <sstream>

#include "tests/support/manual_run.h"
#include "trainer/inference/inference.h"

namespace steptare::internal {
namespace {

// Words are events, and a number is seconds that pass. Each batch has 4 samples.
class Recording : public test::ManualRun {
 public:
  explicit Recording(const std::string& words = "") { Play(words); }

  void Play(const std::string& words, int times = 1) {
    for (int i = 0; i < times; ++i) {
      std::istringstream in(words);
      for (std::string word; in >> word;) Event(word);
    }
  }

  // Steps, samples and net seconds.
  std::tuple<std::int64_t, double, double> Of(const std::string& prefix) {
    run.Finish();
    const PrefixTotals totals = *run.Snapshot().Find(prefix);
    return {totals.steps, totals.work[WorkKind::kSamples], Seconds(totals.Net())};
  }

  static constexpr std::array kWords = {
      "optimizer", "iter",   "fetch",    "end",      "break",  "call",    "again",
      "teacher",   "eval",   "backward", "update",   "other",  "noticed", "save",
      "compile",   "late",   "phase",    "train",    "step",   "loop",    "close",
      "add",       "pause",  "resume",   "wait",     "1",      "0.25",    "30",
      "act",       "sample", "capture",  "captured", "replay", "scan"};

 private:
  void Call(std::int64_t model, unsigned traits, std::int64_t site = 0, double rows = 4) {
    loop_.BeginCall(
        {.model = model, .input = input_, .traits = traits, .load = {{rows}}, .site = site});
    Pass(1);
    if (std::exchange(compiles_, false)) Compile(60);
    loop_.EndCall((traits & ModelCall::kGradients) != 0);
  }

  void Event(const std::string& word) {
    if (std::isdigit(word[0]) != 0) Pass(std::stod(word));
    if (word == "optimizer") loop_.MakeOptimizer();
    if (word == "iter") ++pass_, loop_.BeginPass({.id = pass_, .loader = pass_ % 2 + 1});
    if (word == "fetch") loop_.BeginFetch(pass_), Pass(0.5), loop_.EndFetch(Load{{4}});
    if (word == "wait") loop_.BeginFetch(0), Pass(0.5), loop_.EndFetch({});
    if (word == "end") loop_.BeginFetch(pass_), loop_.EndFetch({});
    if (word == "end" || word == "break") loop_.EndPass(pass_, word == "break");
    if (word == "call" || word == "eval") ++input_;
    if (word == "call" || word == "again") Call(1, ModelCall::kTrained | ModelCall::kGradients);
    if (word == "teacher") Call(2, ModelCall::kEvalMode, 1);
    if (word == "eval") Call(1, ModelCall::kTrained | ModelCall::kEvalMode, 2);
    if (word == "act") ++input_, Call(1, ModelCall::kTrained | ModelCall::kEvalMode, 3, 1);
    if (word == "sample") ++input_, Call(3, ModelCall::kEvalMode, 4, 16);
    if (word == "capture") loop_.BeginCapture(1);
    if (word == "captured") loop_.EndCapture();
    if (word == "replay") loop_.BeginReplay(1), Pass(1), loop_.EndReplay();
    if (word == "scan") loop_.EndUpdate({.optimizer = 1, .count = 4});
    if (word == "backward") loop_.BeginBackward({}, false), Pass(2), loop_.EndBackward();
    if (word == "update") loop_.EndUpdate({1, optimizers_});
    if (word == "other") loop_.EndUpdate({2, optimizers_ = 2});
    if (word == "noticed") loop_.EndUpdate({.optimizer = 1, .noticed = true});
    if (word == "save") loop_.ExpectTraining(true), Spend(Category::kCheckpoint, 5);
    if (word == "compile") compiles_ = true;
    if (word == "late")
      run.compiles().Report("late", run.compiles().Now() - std::chrono::seconds(1),
                            run.compiles().Now());
    if (word == "phase" || word == "train") scopes_.push_back(run.Phase(word));
    if (word == "step") scopes_.push_back(run.Step());
    if (word == "loop")
      for ([[maybe_unused]] int i : run.Loop("train", Fetches(2))) Play("call backward update");
    if (word == "close" && !scopes_.empty()) scopes_.pop_back();
    if (word == "add") run.Add({.samples = 3});
    if (word == "pause" || word == "resume") Inference::Of(run).Pause(word == "pause");
  }

  InferredLoop& loop_ = Inference::Of(run).first();
  std::vector<Scope> scopes_;
  std::int64_t pass_ = 0;
  std::int64_t input_ = 0;
  int optimizers_ = 1;
  bool compiles_ = false;
};

using Figures = std::tuple<std::int64_t, double, double>;

TEST(Inference, TrainingRunsFromTheFirstBatchToTheLastUpdate) {
  Recording job("optimizer 30 iter");
  job.Play("fetch call backward update", 3);
  job.Play("fetch call backward 50");
  EXPECT_EQ(job.Of("train"), Figures(3, 12, 10.5));
  EXPECT_EQ(job.Of("none"), Figures(0, 0, 83.5));
  EXPECT_EQ(job.run.Summary()["train_data_wait_time"], 1.5);
}

TEST(Inference, WithoutALoaderTheFirstStepBeginsAsTheOthersDo) {
  Recording job("optimizer 30");
  job.Play("0.25 call backward 0.25 call backward update", 4);
  job.Play("50");
  EXPECT_EQ(job.Of("train"), Figures(4, 32, 26));
}

TEST(Inference, EvaluationsCompilesAndSavesAreTareAndTheirEventsAddUp) {
  Recording job("optimizer compile");
  job.Play("0.25 call backward update", 3);
  job.Play("0.25 compile eval 0.25 eval save");
  job.Play("0.25 call backward update", 2);
  EXPECT_EQ(job.Of("train"), Figures(5, 20, 16.25));
  EXPECT_EQ(job.Of("eval"), Figures(2, 8, 2.5));
  const PrefixTotals train = *job.run.Snapshot().Find("train");
  EXPECT_EQ(Seconds(train.gross), 16.25 + 60 + 62.5 + 5);
  EXPECT_EQ(std::pair(train.steady_steps, Seconds(train.steady)), std::pair(4L, 13.0));
  Duration tare{};
  for (const TareEvent& event : job.recorder->events)
    tare += event.prefix == "train" ? event.duration : Duration{};
  EXPECT_EQ(tare, train.gross - train.Net());
}

TEST(Inference, ABatchThatWasReadAheadCountsWhenItIsTrained) {
  Recording job("optimizer iter fetch fetch call backward update fetch call backward update");
  EXPECT_EQ(job.run.Summary()["train_samples"], 8);
  job.Play("end call backward update");
  EXPECT_EQ(job.Of("train"), Figures(3, 12, 10.5));
}

TEST(Inference, ATeacherASecondOptimiserAndASecondLookAreOneStepOfOneBatch) {
  Recording job("optimizer iter");
  job.Play("fetch teacher call backward other again backward update", 3);
  EXPECT_EQ(job.Of("train"), Figures(3, 12, 22.5));
  EXPECT_EQ(job.run.Snapshot().Find("eval"), nullptr);
}

TEST(Inference, AnUpdateThatIsNoticedLateEndsWhenTheOthersDid) {
  Recording job;
  job.Play("call backward 0.25 noticed", 2);
  job.Play("call backward 50 noticed");
  EXPECT_EQ(job.Of("train"), Figures(3, 12, 9.75));
}

TEST(Inference, APauseIsMarkedOnlyWhileItMatters) {
  Recording job("optimizer");
  job.Play("call backward update", 5);
  job.Play("30 call backward update");
  EXPECT_TRUE(job.run.Summary().contains("train_samples_per_second_doubt"));
  EXPECT_FALSE(job.run.Summary().contains("train_samples_doubt"));
  job.Play("call backward update", 500);
  EXPECT_FALSE(job.run.Summary().contains("train_samples_per_second_doubt"));
}

TEST(Inference, StatedWorkReplacesTheInferredThoughItComesAfterTheStep) {
  Recording job("optimizer");
  job.Play("call backward update add", 4);
  EXPECT_EQ(job.Of("train"), Figures(4, 12, 12));
}

TEST(Inference, BackwardPassesWithNoUpdateHaveWorkAndNoSteps) {
  Recording job("optimizer call backward call backward 50");
  EXPECT_EQ(job.Of("train"), Figures(0, 8, 6));
  EXPECT_TRUE(job.run.Summary().contains("train_steps_doubt"));
}

TEST(Inference, ActingBeforeEachUpdateIsTrainingAndSamplingNowAndThenIsNot) {
  Recording job("optimizer");
  job.Play("act 0.25 act 0.25 call backward update", 6);
  job.Play("sample sample sample");
  job.Play("act 0.25 act 0.25 call backward update", 3);
  EXPECT_EQ(job.Of("eval"), Figures(3, 48, 3));
  EXPECT_EQ(job.Of("train"), Figures(9, 36, 49.5));
  EXPECT_FALSE(job.run.Summary().contains("train_runtime_doubt"));
}

TEST(Inference, ACaptureIsNoStepAndEachReplayIsOne) {
  Recording job("optimizer call backward update capture call backward update captured");
  job.Play("replay", 10);
  EXPECT_EQ(job.Of("train"), Figures(11, 44, 16));
}

TEST(Inference, ManyUpdatesInOneCallShareItsTimeAndWork) {
  Recording job("optimizer call backward scan call backward scan");
  EXPECT_EQ(job.Of("train"), Figures(8, 8, 6));
  EXPECT_EQ(job.run.Snapshot().Find("train")->step_times.size(), 1);
}

TEST(Inference, ACompileThatNoStepFollowsIsNoRecompile) {
  Recording job("optimizer");
  job.Play("call backward update", 6);
  job.Play("compile call backward update compile call");
  job.run.Finish();
  EXPECT_EQ(job.run.Snapshot().Find("train")->recompiles, 1);
}

TEST(Inference, AStreakMayOutliveTheSourceOfItsInput) {
  Recording job("optimizer");
  job.Play("call backward update", 10);
  InferredLoop& loop = Inference::Of(job.run).first();
  auto source = std::make_unique<InferredLoop::InputSource>([] { return 99; });
  ASSERT_NE(loop.UsualCall(1, ModelCall::kTrained | ModelCall::kGradients, 4, 0, *source), 0);
  loop.Forget(*source);
  source.reset();
  job.Play("1 backward update");
  EXPECT_EQ(job.Of("train"), Figures(11, 44, 33));
}

TEST(Inference, InAnyOrderOfEventsTimeAddsUpAndNoCounterFalls) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    Recording job;
    std::string played;
    Snapshot before = job.run.Snapshot();
    for (int i = 0; i <= 80; ++i) {
      const std::string word = Recording::kWords[random() % Recording::kWords.size()];
      played += word + " ";
      job.Play(word);
      if (i == 80) job.run.Finish();
      const Snapshot now = job.run.Snapshot();
      ASSERT_NO_THROW(static_cast<void>(now - before)) << played;
      Duration rest = now.wall - now.pending;
      for (const PrefixTotals& prefix : now.prefixes) {
        ASSERT_GE(prefix.Nested(), Duration::zero()) << played;
        ASSERT_LE(prefix.gross, now.wall) << played;
        ASSERT_LE(prefix.steady, prefix.Net()) << played;
        rest -= prefix.gross - prefix.Nested();
      }
      ASSERT_EQ(rest, Duration::zero()) << played;
      ASSERT_GE(now.pending, Duration::zero()) << played;
      before = now;
    }
    ASSERT_EQ(before.pending, Duration::zero()) << played;
  }
}

}  // namespace
}  // namespace steptare::internal
