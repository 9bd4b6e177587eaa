// The rate now and the time left, as every view shows them.
#include "job/pace.h"

#include "job/chronicle.h"
#include "job/overview.h"
#include "job/ranks/world_merger.h"
#include "tests/support/manual_run.h"
#include "views/page/charts.h"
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

TEST(Charts, TimeThatIsBookedLateIsDrawnWhereItWasSpent) {
  // An inferred loop starts up for 18 s, trains until 27 s, and is interrupted in a hang at 39 s.
  Chronicle chronicle;
  chronicle.BeginAttempt({});
  for (int at = 3; at <= 39; at += 3) {
    const seconds stepping(std::clamp(at - 18, 0, 9));
    Snapshot now{.wall = seconds(at), .finished = at == 39};
    now.last_step_age = seconds(at <= 18 ? at : std::max(at - 27, 0));
    now.prefixes = {{.name = "none"},
                    {.name = "train", .gross = stepping, .steps = stepping.count()}};
    now.prefixes[1].time[Category::kStep] = stepping;
    (now.finished ? now.prefixes[0].time[Category::kOther] : now.pending) = now.wall - stepping;
    now.stalled = now.finished;
    now.wait = Wait{.prefix = "train", .waited = now.last_step_age};
    chronicle.Add(now, {});
  }
  const Job job = chronicle.Figures();
  const std::string chart = Charts(job, std::nullopt).Time();
  for (const char* span :
       {"0 s to 18 s, outside phases 100", "18 s to 21 s, step 100", "27 s to 39 s, stalled 100"})
    EXPECT_THAT(chart, testing::HasSubstr(span));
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
