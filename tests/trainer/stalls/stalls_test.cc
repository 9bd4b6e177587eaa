// The rules for stalls, on a real account and the manual clock, with a sighting each second.
#include <thread>

#include "tests/support/manual_run.h"
#include "trainer/run_core.h"
#include "trainer/stalls/stall_watch.h"

namespace steptare::internal {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

class Watched : public test::ManualRun, public Probes {
 public:
  explicit Watched(const StallRule& rule = {std::nullopt, std::nullopt}, bool has_ranks = false)
      : watch(rule, has_ranks) {}

  void Stand(int seconds) {
    while (seconds-- > 0) {
      Pass(1);
      bytes_ += bytes_a_second;
      cpu_ += cpu_a_second;
      const auto [place, wait] = account.Where();
      const StallWatch::Verdict verdict = watch.See({place, wait, steps_, idle, suspended}, *this);
      const auto tell = [&](const char* what, const Wait& of) {
        told.push_back(what + std::to_string(of.waited / 1s));
      };
      if (verdict.ended) tell("ended after ", *verdict.ended);
      if (verdict.began) tell("stalled after ", *watch.located());
      if (verdict.abort) return tell("aborted after ", *watch.located());
    }
  }
  void Steps(const std::vector<int>& seconds) {
    for (const int each : run.Loop("train", seconds)) Stand(each), ++steps_;
  }

  double BytesWritten() override { return bytes_; }
  Duration CpuTimeOfJob() override { return cpu_; }
  Duration CpuTimeOfLoop() override { return cpu_; }
  std::optional<Collective> LatestCollective() override { return collective; }
  void Locate(Wait& wait) override {
    ++looks;
    wait.in_collective = collective && collective->open;
  }

  Account& account = *RunCore::Of(run).account;
  StallWatch watch;
  std::vector<std::string> told;
  int looks = 0;
  // What the job is doing.
  double bytes_a_second = 0;
  Duration cpu_a_second{};
  std::optional<Collective> collective;
  bool idle = false;
  bool suspended = false;

 private:
  std::int64_t steps_ = 0;
  double bytes_ = 0;
  Duration cpu_{};
};

TEST(StallWatch, AStepIsAStallAfterAMinuteAndIsToldOnce) {
  Watched job;
  job.Steps({1, 1, 1, 59});
  EXPECT_THAT(job.told, IsEmpty());
  Watched hung;
  hung.Steps({1, 1, 1, 200, 1});
  EXPECT_THAT(hung.told, ElementsAre("stalled after 60", "ended after 200"));
  EXPECT_EQ(hung.looks, 1);
}

TEST(StallWatch, TheFirstStepsHaveAQuarterOfAnHour) {
  Watched job;
  job.Steps({900});
  EXPECT_THAT(job.told, ElementsAre("stalled after 900"));
}

TEST(StallWatch, TheLimitIsTenTimesTheLongestWait) {
  Watched job;
  job.Steps({1, 1, 1, 20, 200});
  EXPECT_THAT(job.told, ElementsAre("stalled after 200"));
}

TEST(StallWatch, AWaitThatComesInEachEpochIsAStallOnlyTwice) {
  Watched job;
  for (int epoch = 0; epoch < 6; ++epoch) job.Steps({1, 1, 1, 70, 1});
  EXPECT_THAT(job.told, ElementsAre("stalled after 60", "ended after 70", "stalled after 60",
                                    "ended after 70"));
}

TEST(StallWatch, OneLongStallDoesNotHideTheNext) {
  Watched job;
  job.Steps({1, 1, 1, 3600, 61, 610});
  EXPECT_THAT(job.told, ElementsAre("stalled after 60", "ended after 3600", "stalled after 60",
                                    "ended after 61", "stalled after 610"));
}

TEST(StallWatch, ASaveHasAQuarterOfAnHourUntilOneHasEnded) {
  Watched job;
  const auto save = [&](int seconds) {
    const auto phase = job.run.Phase("train");
    const auto scope = job.run.Time(Category::kCheckpoint);
    job.Stand(seconds);
  };
  job.watch.SeeTare(Category::kPrepare, 1s);
  save(100);
  job.watch.SeeTare(Category::kCheckpoint, 100s);
  save(1000);
  EXPECT_THAT(job.told, ElementsAre("stalled after 1000"));
}

TEST(StallWatch, ACompileIsAStallOnlyOnceTheJobStopsComputing) {
  Watched job({10s, std::nullopt});
  const auto span = job.run.Compiling();
  job.cpu_a_second = 200ms;
  job.Stand(500);
  EXPECT_THAT(job.told, IsEmpty());
  job.cpu_a_second = 100ms;
  job.Stand(12);
  job.cpu_a_second = 1s;
  job.Stand(1);
  EXPECT_THAT(job.told, ElementsAre("stalled after 10", "ended after 13"));
}

TEST(StallWatch, WritingMuchIsWorkUnlessALimitWasGiven) {
  Watched learnt;
  Watched given({60s, std::nullopt});
  for (Watched* job : {&learnt, &given}) {
    job->bytes_a_second = 2e6;
    job->Steps({1, 1, 1, 300});
  }
  EXPECT_THAT(learnt.told, IsEmpty());
  EXPECT_THAT(given.told, ElementsAre("stalled after 60"));
}

TEST(StallWatch, TimeSuspendedOrIdleOrOutsideEveryPhaseDoesNotCount) {
  Watched job({10s, std::nullopt});
  job.Stand(100);
  const auto phase = job.run.Phase("train");
  job.idle = true;
  job.Stand(100);
  job.idle = false;
  job.Stand(9);
  job.suspended = true;
  job.Stand(100);
  EXPECT_THAT(job.told, IsEmpty());
  job.suspended = false;
  job.Stand(1);
  EXPECT_THAT(job.told, ElementsAre("stalled after 10"));
}

TEST(StallWatch, AbortAfterHasTheStallToldByHalfOfItsTime) {
  Watched job({std::nullopt, 40s});
  job.Steps({100});
  EXPECT_THAT(job.told, ElementsAre("stalled after 20", "aborted after 40"));
}

TEST(StallWatch, ARankInACollectiveIsLocatedAfterAMinuteAndStallsAfterEight) {
  Watched job({std::nullopt, std::nullopt}, /*has_ranks=*/true);
  job.Steps({1, 1, 1});
  job.collective = {"all_reduce", 7, true};
  const auto phase = job.run.Phase("train");
  const auto step = job.run.Step();
  job.Stand(60);
  EXPECT_TRUE(job.watch.located().value_or(Wait()).in_collective);
  job.Stand(420);
  EXPECT_THAT(job.told, ElementsAre("stalled after 480"));
  EXPECT_EQ(job.looks, 2);
}

TEST(StallWatch, OutsideEveryPhaseOnlyTheTimeInOneCollectiveCounts) {
  Watched job({8s, std::nullopt}, /*has_ranks=*/true);
  job.Stand(50);
  job.cpu_a_second = 1s;  // NCCL spins.
  for (int number = 1; number <= 10; ++number) {
    job.collective = {"barrier", number, true};
    job.Stand(6);
  }
  EXPECT_THAT(job.told, IsEmpty());
  job.Stand(4);
  EXPECT_THAT(job.told, ElementsAre("stalled after 8"));
}

TEST(PastStall, IsFatalIfTheRunFailsAtOnceOrAtItsLineWithNoFurtherStep) {
  const PastStall stall{{.where = "job.py:7"}, 50, 100s};
  EXPECT_TRUE(stall.WasFatal(51, 110s, "job.py:9"));
  EXPECT_TRUE(stall.WasFatal(50, 500s, "job.py:7"));
  EXPECT_FALSE(stall.WasFatal(50, 111s, "job.py:9"));
  EXPECT_FALSE(stall.WasFatal(52, 100s, "job.py:7"));
  EXPECT_TRUE((PastStall{{}, 50}.WasFatal(50, 500s, "")));
}

TEST(Account, KnowsTheLoopsThreadWhenEachEpochHasANewOne) {
  Watched job;
  for (int epoch = 0; epoch < 3; ++epoch) {
    std::thread([&] {
      const auto phase = job.run.Phase("train");
      EXPECT_EQ(job.account.loop_thread(), gettid());
    }).join();
  }
}

TEST(FlightRecorder, TheFirstOpenCollectiveIsNamed) {
  const auto entry = [](const char* name, int id, const char* retired) {
    return R"({"pg_id":0,"profiling_name":"nccl:)" + std::string(name) + R"(","record_id":)" +
           std::to_string(id) + R"(,"retired":)" + retired + R"(,"state":"scheduled"},)";
  };
  const Collective open =
      CollectiveIn(entry("broadcast", 6, "true") + entry("all_reduce", 7, "false") +
                   entry("barrier", 8, "false"))
          .value_or(Collective());
  EXPECT_EQ(std::tuple(open.name, open.number, open.open), std::tuple("all_reduce", 9, true));
  EXPECT_FALSE(CollectiveIn(R"({"entries":[]})"));
}

TEST(StallRule, HasAFloorForEachKindOfWait) {
  const StallRule rule(std::nullopt, std::nullopt);
  EXPECT_EQ(rule.Limit({"train", "data_wait"}, 3, false), 1min);
  EXPECT_EQ(rule.Limit({"train", "data_wait"}, 2, false), 15min);
  EXPECT_EQ(rule.Limit({"train", "other"}, 100, false), 15min);
  EXPECT_EQ(rule.Limit({"train", "step"}, 100, /*vague=*/true), 15min);
}

}  // namespace
}  // namespace steptare::internal
