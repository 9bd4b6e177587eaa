// A run that passes between threads, and one that a signal handler ends.
#include <atomic>
#include <csignal>
#include <future>
#include <iostream>
#include <random>
#include <thread>

#include "tests/support/manual_run.h"

namespace steptare {
namespace {

class Turns : public test::ManualRun, public testing::Test {
 protected:
  // On a thread that lives on, so that the run is not taken for one that was left behind.
  void Elsewhere(const std::function<void()>& work) {
    std::promise<void> done;
    threads_.emplace_back([&, over = over_] {
      work();
      done.set_value();
      over.wait();
    });
    done.get_future().wait();
  }
  void Work() {
    Pass(1);
    run.Add({.samples = 2});
  }
  void TearDown() override { ending_.set_value(); }

 private:
  std::promise<void> ending_;
  std::shared_future<void> over_ = ending_.get_future();
  std::vector<std::jthread> threads_;
};

struct Arrived final : LateValue {
  std::optional<double> Read(bool wait) override {
    return wait ? std::optional(2.0) : std::nullopt;
  }
};

TEST_F(Turns, ARunPassesBetweenLoopsStepsAndTheBodiesOfOneLoop) {
  const Scope phase = run.Phase("train");
  Elsewhere([&] {
    for ([[maybe_unused]] const int i : run.Loop("train", Fetches(3))) Work();
  });
  Elsewhere([&] {
    const Scope step = run.Step();
    Work();
  });
  LoopScope loop = run.OpenLoop("train");
  loop.BeginFetching();
  for (int i = 0; i < 3; ++i) Elsewhere([&] { loop.BeginBody(), Work(), loop.EndBody(); });
  loop.Close();
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["train_steps"], 7);
  EXPECT_EQ(summary["train_samples_per_second"], 2);
  EXPECT_THAT(log.lines(), testing::IsEmpty());
}

TEST_F(Turns, AThreadThatHasEndedInMidStepKeepsNobodyOut) {
  Scope phase;
  Scope step;
  std::thread([&] { phase = run.Phase("train"), step = run.Step(); }).join();
  Work();
  EXPECT_EQ(run.Finish()["train_samples"], 2);
}

TEST_F(Turns, AnotherThreadThatFinishesBetweenStepsBooksTheLateValues) {
  const Scope phase = run.Phase("train");
  run.Add(WorkKind::kSamples, std::make_unique<Arrived>());
  Elsewhere([&] { EXPECT_EQ(run.Finish()["train_samples"], 2); });
}

TEST_F(Turns, OneThatFinishesInMidStepCountsThem) {
  const Scope phase = run.Phase("train");
  const Scope step = run.Step();
  run.Add(WorkKind::kSamples, std::make_unique<Arrived>());
  Elsewhere([&] { run.Finish(); });
  EXPECT_EQ(Errors(ErrorKind::kDevice), 1);
}

TEST_F(Turns, ThreadsThatRecordAtOnceLoseNothingUncounted) {
  constexpr int kThreads = 3;
  constexpr int kRounds = 1500;
  const Scope phase = run.Phase("train");
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int seed = 0; seed < kThreads; ++seed) {
      threads.emplace_back([&, seed] {
        std::mt19937 random(seed);
        for (int i = 0; i < kRounds; ++i) {
          const Scope scope = random() % 2 == 0 ? run.Step() : run.Time(Category::kOther);
          run.Record("scalar" + std::to_string(random() % 9), i);
          random() % 2 == 0 ? Work() : run.Add(WorkKind::kSamples, std::make_unique<Arrived>());
          if (random() % 50 == 0) run.Snapshot();
        }
      });
    }
  }
  const double booked = run.Finish()["train_samples"] / 2;
  EXPECT_LE(booked, kThreads * kRounds);
  EXPECT_GE(booked + Errors(ErrorKind::kSecondThread) + Errors(ErrorKind::kQueueOverflow),
            kThreads * kRounds);
}

// The account reads the clock inside its lock, which makes that the place for a signal to land.
struct SignallingClock final : Clock {
  Duration Now() const noexcept override {
    if (armed && std::exchange(armed, false)) std::raise(SIGUSR1);
    return {};
  }
  static inline thread_local bool armed = false;
};

struct PrintsTheEnd final : Exporter {
  void Export(const Snapshot& snapshot, std::span<const TareEvent> /*events*/) override {
    if (snapshot.finished) std::cerr << "ended after " << snapshot.global_step << " steps\n";
  }
};

TEST(TurnsDeathTest, AHandlerMayCallExitWhateverCallItInterrupts) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  setenv("TSAN_OPTIONS", "report_signal_unsafe=0", 1);  // Which exit() is by itself.
  const auto train = [](const std::function<void(steptare::Run&)>& interrupted) {
    std::signal(SIGUSR1, [](int) { std::exit(7); });  // NOLINT(bugprone-signal-handler)
    steptare::Run run({.clock = std::make_shared<SignallingClock>()});
    run.AddExporter(std::make_shared<PrintsTheEnd>());
    for (const int i : run.Loop("train", test::Batches{9})) {
      run.Add({.samples = 1});
      SignallingClock::armed = i == 4;
      if (i == 4) interrupted(run);
    }
  };
  const auto exits = testing::ExitedWithCode(7);
  EXPECT_EXIT(train([](steptare::Run&) {}), exits, "ended after 5 steps");
  EXPECT_EXIT(train([](steptare::Run& run) { run.SetGlobalStep(4); }), exits,
              "ended after 5 steps");
  EXPECT_EXIT(train([](steptare::Run& run) { run.Compiling().End(); }), exits,
              "ended after 5 steps");
}

}  // namespace
}  // namespace steptare
