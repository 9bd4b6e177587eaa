// The rate now and the time left, as every view shows them.
#include "job/pace.h"

#include "job/chronicle.h"
#include "job/overview.h"
#include "job/ranks/world_merger.h"
#include "tests/support/manual_run.h"
#include "views/progress.h"

namespace steptare::internal {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

struct Watched {
  explicit Watched(RunOptions options = {})
      : run([&] {
          options.clock = clock;
          options.total_steps = 1000;
          return options;
        }()) {}

  void Steps(int count, Duration each, double samples) {
    for (int i = 0; i < count; ++i) {
      {
        const Scope step = run.Step();
        clock->Advance(each);
        run.Add({.samples = samples});
      }
      chronicle.AddOwn(run.Snapshot());
    }
  }
  Job Now() { return chronicle.FiguresWith(run.Snapshot(), /*history=*/false); }

  std::shared_ptr<ManualClock> clock = std::make_shared<ManualClock>();
  Run run;
  Scope phase = run.Phase("train");
  Chronicle chronicle;
};

TEST(Pace, TheTimeLeftGoesByStepsWhateverTheirBatch) {
  Watched job;
  job.Steps(300, seconds(1), 16);
  job.Steps(40, seconds(1), 64);
  EXPECT_EQ(PaceOf(job.Now()).rate, 64);
  EXPECT_EQ(PaceOf(job.Now()).seconds_left, 660);
  EXPECT_EQ(ProgressLine(job.Now()), "step 340/1000 | 64 samples/s net | 11:00 left");
}

TEST(Pace, TheRateNowFallsToZeroWithinItsWindowWhileAStepNeverEnds) {
  Watched job;
  job.Steps(100, seconds(1), 10);
  const Scope stuck = job.run.Step();
  job.clock->Advance(seconds(15));
  EXPECT_EQ(PaceOf(job.Now()).rate, 5);
  job.clock->Advance(seconds(15));
  EXPECT_EQ(PaceOf(job.Now()).rate, 0);
  EXPECT_EQ(PaceOf(job.Now()).seconds_left, std::nullopt);
}

TEST(Pace, DuringALongSaveThereIsNoRateNow) {
  Watched job;
  job.Steps(100, seconds(1), 10);
  const Scope saving = job.run.Time(Category::kCheckpoint);
  for (int i = 0; i < 50; ++i) {
    job.clock->Advance(seconds(1));
    job.chronicle.AddOwn(job.run.Snapshot());
  }
  const Pace pace = PaceOf(job.Now());
  EXPECT_EQ(std::tuple(pace.is_now, pace.rate, pace.seconds_left), std::tuple(false, 10, 1350));
}

TEST(Pace, StaleFiguresGiveNeitherARateNowNorATimeLeft) {
  Watched watched;
  watched.Steps(100, seconds(1), 10);
  Job job = watched.Now();
  job.news.age = seconds(3);
  EXPECT_EQ(OverviewOf(job).detail, "The last step ended 3 s ago.");
  job.news.silent = true;
  const Overview run = OverviewOf(job);
  EXPECT_EQ(std::tuple(run.state, run.is_now, run.seconds_left),
            std::tuple("silent", false, std::nullopt));
}

TEST(Pace, TheTimeLeftOfTwoRanksIsSteadyWhileTheirReportsLag) {
  std::array<Watched, 2> ranks = {Watched({.rank = 0, .world_size = 2}),
                                  Watched({.rank = 1, .world_size = 2})};
  WorldMerger merger;
  Chronicle chronicle;
  for (int second = 1; second < 200; ++second) {
    for (Watched& rank : ranks) rank.Steps(4, milliseconds(250), 8);
    if (second % 3 == 0) merger.Add(ranks[1].run.Snapshot(), {});
    if (second % 2 == 0) continue;
    Snapshot own = ranks[0].run.Snapshot();
    merger.Add(own, {});
    own.world = std::make_shared<WorldView>(merger.View());
    chronicle.AddOwn(own);
    if (second < 60) continue;
    const Pace pace = PaceOf(chronicle.FiguresWith(own, /*history=*/false));
    EXPECT_DOUBLE_EQ(pace.seconds_left.value_or(0), 250 - second);
    EXPECT_NEAR(pace.rate.value_or(0), 64, 1e-9);
  }
}

TEST(Headline, APhaseIsAnEvaluationByAWholeWordOfItsName) {
  for (const char* name :
       {"eval", "val_ood", "full-validation", "test2", "onlineEval", "sanity_check"})
    EXPECT_TRUE(IsEvaluation({.name = name})) << name;
  for (const char* name :
       {"retrieval", "latest_policy", "invalidate_cache", "contest", "value", "device"})
    EXPECT_FALSE(IsEvaluation({.name = name})) << name;
}

}  // namespace
}  // namespace steptare::internal
