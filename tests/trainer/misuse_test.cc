// Misuse is dropped, counted and logged once; bad set-up throws; limits hold.
#include <cmath>
#include <cstdlib>
#include <limits>
#include <thread>

#include "tests/support/manual_run.h"

namespace steptare {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Misuse : public test::ManualRun, public testing::Test {};

TEST_F(Misuse, BadWorkIsDroppedWhole) {
  for ([[maybe_unused]] const int i : run.Loop("train", Fetches(1))) {
    run.Add({.samples = 1, .tokens = -3});
    run.Add({.samples = std::nan("")});
    run.Add({.flops = std::numeric_limits<double>::infinity()});
    run.Add({.flops = 1e308});
    run.Add({.samples = std::size_t{2}, .tokens = -0.0});
  }
  EXPECT_EQ(run.Summary()["train_samples"], 2);
  EXPECT_EQ(Errors(ErrorKind::kBadWork), 4);
  EXPECT_THAT(log.lines(), ElementsAre(HasSubstr("tokens = -3")));
}

TEST_F(Misuse, AScopeLeftOpenIsClosedWithItsParent) {
  Scope train = run.Phase("train");
  Scope eval = run.Phase("eval");
  Pass(1);
  train.Close();
  const Scope predict = run.Phase("predict");
  Pass(2);
  eval.Close();
  Pass(4);
  EXPECT_EQ(run.Summary()["eval_runtime"], 1);
  EXPECT_EQ(run.Summary()["predict_runtime"], 6);
  EXPECT_EQ(Errors(ErrorKind::kScopeOrder), 1);
}

TEST_F(Misuse, ASecondThreadCannotRecordInMidStep) {
  std::thread([&] {
    for ([[maybe_unused]] const int i : run.Loop("train", Fetches(1))) {
      std::thread([&] {
        run.Add({.samples = 100});
        run.Record("loss", 1);
        for ([[maybe_unused]] const int j : run.Loop("eval", Fetches(2, 1))) {
        }
      }).join();
      run.Add({.samples = 1});
    }
  }).join();
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["train_samples_per_second"], 0.5);
  EXPECT_FALSE(summary.contains("eval_steps"));
  EXPECT_EQ(Errors(ErrorKind::kSecondThread), 3);
  EXPECT_THAT(log.lines(), ElementsAre(HasSubstr("second thread")));
}

TEST_F(Misuse, AnotherThreadCanFinishARunThatIsInMidStep) {
  for (const int i : run.Loop("train", Fetches(5, 1))) {
    run.Add({.samples = 2});
    if (i != 1) continue;
    const Scope saving = run.Time(Category::kCheckpoint);
    Pass(3);
    std::thread([&] { run.Finish(); }).join();
  }
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["train_samples"], 4);
  EXPECT_EQ(summary["train_runtime"], 2);
  EXPECT_EQ(summary["wall_time"], 5);
  EXPECT_THAT(recorder->events, ElementsAre(testing::Field(&TareEvent::duration, 3s)));
}

TEST_F(Misuse, ASpanThatIsBackwardsOrOfAnotherClockIsDropped) {
  Pass(5);
  run.compiles().Report("jax", 4s, 3s);
  run.compiles().Report("jax", 1'700'000'000s, 1'700'000'001s);
  run.compiles().Report("jax", Duration::min(), Duration::max());
  EXPECT_EQ(Errors(ErrorKind::kBadSpan), 3);
  EXPECT_EQ(run.Finish()["none_jit_compilation_time"], 0);
}

TEST_F(Misuse, AMillionNamesStayWithinTheCaps) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  constexpr int kNames = 10'000;  // Those past the caps all take one path.
#else
  constexpr int kNames = 1'000'000;
#endif
  for (int i = 0; i < kNames; ++i) {
    const std::string name = std::to_string(i);
    if (i % 2 == 0) {
      run.Record(name, 1);
    } else {
      const Scope phase = run.Phase(name);
      clock->Advance(1us);
    }
  }
  const steptare::Snapshot end = run.Finish().snapshot();
  EXPECT_EQ(end.prefixes.size(), 64);
  EXPECT_EQ(end.Find("none")->scalars.size(), 256);
  EXPECT_EQ(end.Find("overflow")->gross, (kNames / 2 - 62) * 1us);
  EXPECT_EQ(end.errors[ErrorKind::kLimit], kNames - 62 - 256);
}

TEST_F(Misuse, ScopesNestedTooDeeplyAreIgnored) {
  std::vector<Scope> scopes;
  scopes.reserve(70);
  for (int i = 0; i < 70; ++i) scopes.push_back(run.Phase("train"));
  Pass(1);
  while (!scopes.empty()) scopes.pop_back();
  EXPECT_EQ(run.Summary()["train_gross_runtime"], 1);
  EXPECT_EQ(Errors(ErrorKind::kLimit), 6);
  EXPECT_EQ(Errors(ErrorKind::kScopeOrder), 0);
}

TEST_F(Misuse, AHundredThousandCompilesAddUp) {
  for ([[maybe_unused]] const int i : run.Loop("train", Fetches(100'000, 0.001))) Compile(0.002);
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["train_compiles"], 100'000);
  EXPECT_EQ(summary["train_jit_compilation_time"], 200);
  EXPECT_EQ(summary["train_runtime"], 100);
  EXPECT_GE(std::ssize(recorder->events) + Errors(ErrorKind::kQueueOverflow), 100000);
}

TEST_F(Misuse, ASpanOverMoreCompilesThanAreRememberedIsLateInPart) {
  const Scope phase = run.Phase("train");
  const Scope step = run.Step();
  for (int i = 0; i < 130; ++i) {
    Pass(1);
    Compile(1);
  }
  run.compiles().Report("jax", 0s, 260s);
  EXPECT_EQ(run.Summary()["train_jit_compilation_time"], 258);
  EXPECT_EQ(run.Snapshot().late_compile, 4s);
}

TEST_F(Misuse, CompilesOfAnotherThreadBeyondTheQueueAreCounted) {
  const Scope phase = run.Phase("train");
  std::thread([&] {
    for (int i = 0; i < 600; ++i) Compile(0.001);
  }).join();
  EXPECT_EQ(run.Summary()["train_compiles"], 512);
  EXPECT_EQ(Errors(ErrorKind::kQueueOverflow), 88);
}

TEST(SetUp, BadOptionsThrowAndSayWhatWouldWork) {
  const auto refuses = [](const RunOptions& options, const char* message) {
    EXPECT_THAT([&] { steptare::Run run(options); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(message)));
  };
  refuses({.name = ""}, "name is empty");
  refuses({.first_step = -1}, "first_step is -1");
  refuses({.rank = 2, .world_size = 2}, "rank 2 in a world of size 2");
  refuses({.replica = -1}, "replica -1");
  refuses({.peak_flops_per_second = 0}, "peak_flops_per_second is 0");
  steptare::Run run;
  EXPECT_THROW(static_cast<void>(run.OpenLoop("train", {.batches_per_step = 0})),
               std::invalid_argument);
  EXPECT_THROW(ManualClock().Advance(-1s), std::invalid_argument);
}

TEST(SetUp, TheRankComesFromTheInnermostLauncher) {
  const std::vector<std::array<const char*, 3>> launchers = {
      {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"},
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
      {"RANK", "WORLD_SIZE", "LOCAL_RANK"}};
  int rank = 4;
  for (const auto& [rank_name, size_name, local_name] : launchers) {
    setenv(rank_name, std::to_string(++rank).c_str(), 1);
    setenv(size_name, "16", 1);
    setenv(local_name, "1", 1);
    EXPECT_EQ(steptare::Run().Snapshot().identity, (Identity{"run", rank, 16, 1, rank}));
  }
  EXPECT_EQ(steptare::Run({.world_size = 1}).Snapshot().identity, (Identity{"run", 0, 1, 0, 0}));
  setenv("RANK", "one", 1);
  EXPECT_THAT([] { steptare::Run run; },
              ThrowsMessage<std::invalid_argument>(HasSubstr("RANK is 'one'")));
  for (const auto& names : launchers) {
    for (const char* name : names) unsetenv(name);
  }
}

TEST(Lifetimes, ScopesSpansAndHandlesMayOutliveTheRun) {
  const auto clock = std::make_shared<ManualClock>();
  auto run = std::make_unique<steptare::Run>(RunOptions{.clock = clock});
  const SnapshotSource source = run->snapshots();
  const CompileSink sink = run->compiles();
  LoopScope loop = run->OpenLoop("train");
  loop.BeginFetching();
  const CompileSpan span = run->Compiling();
  clock->Advance(1ms);
  run.reset();
  clock->Advance(1s);
  loop.BeginBody();
  sink.Begin("late").End();
  EXPECT_TRUE(source.Read().finished);
  EXPECT_EQ(source.Read().Find("train")->gross, 1ms);
}

}  // namespace
}  // namespace steptare
