// Readers, compilers and exporters beside a running loop, on the real clock.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <thread>

#include "tests/support/manual_run.h"
#include "trainer/run_core.h"
#include "views/progress.h"

namespace steptare {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

struct CallingExporter final : Exporter {
  explicit CallingExporter(std::function<void(const Snapshot&)> call) : call(std::move(call)) {}
  void Export(const Snapshot& snapshot, std::span<const TareEvent> /*events*/) override {
    call(snapshot);
  }
  std::function<void(const Snapshot&)> call;
};

// A run's end leaves a slow exporter behind, whose messages would reach a later test. This one's
// end waits for all of them: each exporter's thread holds the account until it is done.
std::shared_ptr<Run> RunThatLeavesNoExporter() {
  return {new Run, [](Run* run) {
            const std::weak_ptr account = internal::RunCore::Of(*run).account;
            delete run;
            while (!account.expired()) std::this_thread::sleep_for(1ms);
          }};
}

void ExpectConsistent(const Snapshot& snapshot, const Snapshot& previous) {
  Duration booked{};
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    for (Duration time : prefix.time) booked += time;
    EXPECT_EQ(prefix.work[WorkKind::kSamples], 3 * prefix.steps);
    EXPECT_EQ(prefix.steady_work[WorkKind::kSamples], 3 * prefix.steady_steps);
    EXPECT_GE(prefix.Nested(), Duration::zero());
  }
  EXPECT_EQ(booked + snapshot.pending, snapshot.wall);
  EXPECT_NO_THROW(snapshot - previous) << "a counter went down";
}

TEST(Threads, ReadersSeeOneConsistentAccountWhileOthersRecordAndCompile) {
  const test::CapturedLog log;
  for (const bool busy : {false, true}) {
    const auto owner = RunThatLeavesNoExporter();
    steptare::Run& run = *owner;
    std::atomic<int> readers = 2;
    std::vector<std::jthread> threads;
    for (int i = 0; i < 2; ++i) {
      threads.emplace_back([&] {
        Snapshot previous = run.Snapshot();
        for (int reading = 0; reading < 500 && !testing::Test::HasFailure(); ++reading) {
          const Snapshot snapshot = run.Snapshot();
          ExpectConsistent(snapshot, std::exchange(previous, snapshot));
        }
        --readers;
      });
      if (!busy) continue;
      threads.emplace_back([&, i] {
        while (readers > 0) {
          const Duration start = run.compiles().Now();
          run.Compiling("threads", /*background=*/i == 0).End({.reason = "a reason"});
          run.compiles().Report("late", start, run.compiles().Now(), Blocking::kYes);
          std::this_thread::sleep_for(50us);
        }
      });
    }
    std::int64_t steps = 0;
    for (const int i : run.Loop("train", test::Batches{std::numeric_limits<int>::max()})) {
      run.Add({.samples = 3});
      ++steps;
      if (busy && i % 64 == 0) {
        const Scope eval = run.Phase("eval");
        const Scope saving = run.Time(Category::kCheckpoint);
        run.Record("loss", i);
      }
      if (readers == 0) break;
    }
    EXPECT_EQ(run.Finish()["train_steps"], steps);
  }
}

TEST(Threads, AFailingExporterIsCountedAndLoggedOnce) {
  test::ManualRun manual;
  std::promise<void> thrice;
  int calls = 0;
  manual.run.AddExporter(
      std::make_shared<CallingExporter>([&](const Snapshot&) {
        if (++calls == 3) thrice.set_value();
        throw std::runtime_error("disk full");
      }),
      {.name = "the file", .error_kind = ErrorKind::kTextfile, .interval = 1ms, .timeout = 60s});
  thrice.get_future().wait();
  manual.run.Finish();
  EXPECT_EQ(manual.Errors(ErrorKind::kTextfile), calls);
  EXPECT_THAT(manual.log.lines(), ElementsAre("the file failed, and training goes on: disk full"));
}

TEST(Threads, AStuckExporterHoldsUpNeitherTheEndNorAnother) {
  test::ManualRun manual;
  std::promise<void> release;
  auto gone = std::make_shared<std::promise<void>>();
  std::future<void> destroyed = gone->get_future();
  manual.run.AddExporter(std::make_shared<CallingExporter>(
                             [gone = std::move(gone), released = release.get_future().share()](
                                 const Snapshot&) { released.wait(); }),
                         {.name = "the push", .timeout = 10ms});
  manual.Compile(0.001);
  manual.run.Finish();
  EXPECT_EQ(manual.recorder->events.size(), 1);
  EXPECT_THAT(manual.log.lines(), ElementsAre(HasSubstr("the push did not finish within 0.01 s")));
  release.set_value();
  destroyed.wait();
}

TEST(Threads, AChildForkedDuringCompilesAndReadingsExitsAndChangesNothing) {
  const test::CapturedLog log;
  const auto run = RunThatLeavesNoExporter();
  const Scope phase = run->Phase("train");
  {
    const std::jthread busy([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) run->Compiling("loader", /*background=*/true).End();
    });
    for (int i = 0; i < 20; ++i) {
      CompileSpan span = run->Compiling();
      const pid_t child = fork();
      if (child == 0) {
        span.End();
        run->Compiling().End();
        run->Add({.samples = 100});
        _exit(0);
      }
      int status = -1;
      waitpid(child, &status, 0);
      EXPECT_EQ(status, 0);
    }
  }
  const Summary summary = run->Finish();
  EXPECT_EQ(summary["train_compiles"], 20);
  EXPECT_EQ(summary["train_samples"], 0);
}

TEST(ThreadsDeathTest, ExitFinishesARunThatIsStillOpen) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto train = [] {
    steptare::Run run({.progress = true});
    for (const int i : run.Loop("train", test::Batches{9})) {
      run.Add({.samples = 1});
      if (i == 2) std::exit(7);
    }
  };
  EXPECT_EXIT(train(), testing::ExitedWithCode(7), "step 3 . .* samples/s net");
}

TEST(Progress, TimeLeftLeavesOutTheCompileAndKeepsTheSaves) {
  test::ManualRun manual({.total_steps = 104});
  for (const int i : manual.run.Loop("train", manual.Fetches(4))) {
    if (i == 0) manual.Compile(600);
    if (i == 3) manual.Spend(Category::kCheckpoint, 2);
    manual.Pass(1);
    manual.run.Add({.samples = 8});
    manual.run.Record("loss", 2.25);
  }
  const CompileSpan span = manual.run.Compiling();
  EXPECT_EQ(internal::ProgressLine(internal::JobOf(manual.run.Snapshot())),
            "step 4/104 | 8 samples/s net | loss 2.25 | 2:30 left | compiling");
}

TEST(Logging, TheLevelDecidesWhichCompilesAreListed) {
  for (const auto& [level, lines] : {std::pair{"debug", 2}, {"warning", 0}, {"info", 1}}) {
    SetLogLevel(ParseLogLevel(level));
    test::ManualRun manual;
    manual.Compile(1);
    manual.Compile(0.001);
    manual.run.Finish();
    EXPECT_THAT(manual.log.lines(), testing::SizeIs(lines)) << level;
  }
  EXPECT_THROW(ParseLogLevel("loud"), std::invalid_argument);
}

}  // namespace
}  // namespace steptare
