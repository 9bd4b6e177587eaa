#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <map>
#include <random>
#include <thread>

#include "steptare/exporters.h"
#include "tests/job/ranks/manual_job.h"
#include "trainer/ranks/rank_merge.h"
#include "trainer/ranks/report.h"
#include "trainer/ranks/socket_store.h"
#include "trainer/ranks/targets_file.h"

namespace steptare::test {
namespace {

using namespace std::chrono_literals;
using internal::kPatience;
using testing::HasSubstr;
using testing::ThrowsMessage;

class MemoryStore final : public Store {
 public:
  void Set(const std::string& key, const std::string& value) override {
    const std::scoped_lock lock(mutex_);
    if (down) throw StoreNotReady("the store is down");
    values_[key] = value;
  }
  std::vector<std::string> Get(std::span<const std::string> keys) override {
    const std::scoped_lock lock(mutex_);
    if (down) throw StoreNotReady("the store is down");
    std::vector<std::string> values;
    values.reserve(keys.size());
    for (const std::string& key : keys) values.push_back(values_[key]);
    return values;
  }

  std::atomic<bool> down{false};

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> values_;
};

std::shared_ptr<RankMerge> StartMerge(Run& run, std::shared_ptr<Store> store,
                                      MergeOptions options) {
  auto merge = std::make_shared<RankMerge>(run.snapshots(), std::move(store), std::move(options));
  run.AddExporter(merge, merge->options());
  return merge;
}

// One rank whose exporter the test calls itself, with snapshots that it makes up.
class ScriptedRank {
 public:
  ScriptedRank(int rank, std::shared_ptr<Store> store, MergeOptions options = {.key = "job"})
      : run_({.name = "job", .rank = rank, .world_size = 2}),
        merge_(run_.snapshots(), std::move(store), std::move(options)),
        snapshot_{.identity = run_.snapshots().identity(), .prefixes = {{.name = "train"}}} {}

  // Steps of 32 samples and 0.1 s each.
  ScriptedRank& Steps(int count, Duration wait_in_each = 0s) {
    const Duration each = 100ms + wait_in_each;
    train().steps += count;
    train().work[WorkKind::kSamples] += 32 * count;
    train().step_sum += count * each;
    train().step_buckets[std::ranges::lower_bound(kStepBounds, each) - kStepBounds.begin()] +=
        count;
    return Book(Category::kStep, count * each);
  }
  ScriptedRank& Compile(Duration time) {
    events_.push_back({.prefix = "train",
                       .step = train().steps + 1,
                       .category = Category::kCompile,
                       .duration = time});
    return Book(Category::kCompile, time);
  }
  ScriptedRank& OnDevice(Duration busy, Duration idle) {
    train().device_busy += busy;
    train().device_idle += idle;
    return *this;
  }
  void Report() { merge_.Export(snapshot_, std::exchange(events_, {})); }
  void Finish() {
    snapshot_.finished = true;
    Report();
  }

  WorldView world() const { return *run_.Snapshot().world; }
  double operator[](std::string_view key) const { return Summary(world().job)[key]; }

 private:
  PrefixTotals& train() { return snapshot_.prefixes[0]; }
  ScriptedRank& Book(Category category, Duration time) {
    train().time[category] += time;
    train().gross += time;
    snapshot_.wall += time;
    return *this;
  }

  Run run_;
  RankMerge merge_;
  Snapshot snapshot_;
  std::vector<TareEvent> events_;
};

class Merging : public testing::Test {
 protected:
  CapturedLog log;
  std::shared_ptr<MemoryStore> store = std::make_shared<MemoryStore>();
};

TEST_F(Merging, ARankOfAnotherFormatIsLeftOutAndTheReasonGiven) {
  ScriptedRank lead(0, store);
  for (const auto& [start, why] : {std::pair{"ST\x01", "an earlier"}, {"ST\x03", "a later"}}) {
    store->Set("steptare/job/1", std::string(start) + "anything");
    EXPECT_THAT(
        [&] { lead.Steps(1).Report(); },
        ThrowsMessage<std::invalid_argument>(HasSubstr(
            std::string("rank 1 is left out: it is from ") + why + " release of Steptare")));
    EXPECT_EQ(lead.world().ranks[1].state, RankState::kMissing);
  }
}

TEST_F(Merging, TheJobsDeviceTimeIsTheMeanOfItsRanks) {
  ScriptedRank lead(0, store);
  ScriptedRank other(1, store);
  other.Steps(10).OnDevice(600ms, 400ms).Report();
  lead.Steps(10).OnDevice(1s, 0s).Report();
  EXPECT_EQ(lead["train_device_busy_time"], 0.8);
  EXPECT_EQ(lead["train_device_idle_time"], 0.2);
}

TEST_F(Merging, TheLiveFiguresEndAsThoseOfTheLogs) {
  ManualJob job(3);
  job.Each([&](int, ManualRun& rank) {
    StartMerge(rank.run, store, {.interval = 1ms, .last_wait = 60s});
  });
  job.Phase("train", [&] {
    job.Step(CompileOn(1, 60));
    job.Steps(49);
    Evaluate(job.ranks[0]);
    job.Steps(10);
    job.Step({}, SaveOn(2, 5));
    job.Steps(39);
  });
  job.ranks[2].run.Finish();
  job.ranks[1].run.Finish();
  const WorldView logs = job.Merged();
  const WorldView live = *job.ranks[0].run.Snapshot().world;
  EXPECT_EQ(Summary(live.job)["train_samples_per_second"], 960);
  EXPECT_EQ(Summary(live.job).values(), Summary(logs.job).values());
  EXPECT_EQ(live.ranks, logs.ranks);
  EXPECT_EQ(job.ranks[1].run.Snapshot().world, nullptr);
  EXPECT_THAT(job.ranks[0].run.MetricsText(),
              HasSubstr(R"(steptare_world_samples_total{run="run",prefix="train"} 9600)"));
}

TEST_F(Merging, RankZeroWaitsForTheOthersLastReportsAndItsExportersForTheResult) {
  struct LastWorld final : Exporter {
    void Export(const Snapshot& snapshot, std::span<const TareEvent> /*events*/) override {
      world = snapshot.world;
    }
    std::shared_ptr<const WorldView> world;
  };
  ManualJob job(2);
  const auto last = std::make_shared<LastWorld>();
  ExporterOptions options;
  const auto merge =
      StartMerge(job.ranks[0].run, store, {.interval = 1h, .last_wait = 60s, .key = "k"});
  const auto wrapped = merge->Before(last, options);
  job.ranks[0].run.AddExporter(wrapped, options);
  StartMerge(job.ranks[1].run, store, {.interval = 1h, .key = "k"});
  job.Phase("train", [&] { job.Steps(10); });
  const std::jthread later([&] {
    std::this_thread::sleep_for(50ms);
    job.ranks[1].run.Finish();
  });
  job.ranks[0].run.Finish();
  EXPECT_EQ(Summary(last->world->job)["train_samples"], 640);
  EXPECT_EQ(last->world->Count(RankState::kFinished), 2);
}

TEST_F(Merging, ARankThatOutlivesRankZeroIsNotCalledDead) {
  // Rank 1 reports after each time that rank 0 reads.
  struct Prompting final : Store {
    void Set(const std::string& key, const std::string& value) override { store->Set(key, value); }
    std::vector<std::string> Get(std::span<const std::string> keys) override {
      std::vector<std::string> values = store->Get(keys);
      one.Report();
      return values;
    }
    std::shared_ptr<MemoryStore> store = std::make_shared<MemoryStore>();
    ScriptedRank one{1, store};
  };
  const auto prompting = std::make_shared<Prompting>();
  ScriptedRank zero(0, prompting, {.last_wait = 1s, .key = "job"});
  prompting->one.Steps(10);
  zero.Steps(10).Finish();
  EXPECT_EQ(zero.world().ranks[1].state, RankState::kReporting);
  EXPECT_TRUE(zero.world().job.finished);
  EXPECT_EQ(zero["train_samples"], 640);
}

TEST_F(Merging, TareSurvivesReportsThatAreOverwrittenAndCountsOnce) {
  ScriptedRank zero(0, store), one(1, store);
  one.Compile(60s).Steps(1).Report();
  for (int i = 0; i < 99; ++i) one.Steps(1).Report();
  zero.Steps(1, 60s).Steps(99).Report();
  EXPECT_EQ(zero["train_samples_per_second"], 640);
  one.Finish();
  zero.Finish();
  EXPECT_EQ(zero["train_jit_compilation_time"], 60);
}

TEST_F(Merging, ASilentRankIsMissingOrDeadAndHoldsUpNeitherTheViewNorTheEnd) {
  ScriptedRank zero(0, store, {.last_wait = 1h, .key = "job"}), one(1, store);
  zero.Steps(10).Report();
  EXPECT_EQ(zero.world().ranks[1].state, RankState::kMissing);
  one.Steps(10).Report();
  for (int i = 0; i < kPatience; ++i) zero.Steps(1).Report();
  EXPECT_EQ(zero.world().ranks[1].state, RankState::kReporting);
  zero.Report();
  EXPECT_EQ(zero.world().ranks[1].state, RankState::kDead);
  EXPECT_EQ(zero["train_samples"], 32 * (20 + kPatience));
  zero.Finish();
  EXPECT_THAT(log.lines(), testing::ElementsAre(HasSubstr("no news from rank 1")));
}

TEST_F(Merging, AStoreThatStartsLateIsNoFaultButOneThatGoesAwayIs) {
  ScriptedRank zero(0, store), one(1, store);
  store->down = true;
  one.Compile(60s).Steps(1).Report();
  zero.Steps(1, 60s).Report();
  store->down = false;
  one.Report();
  zero.Report();
  EXPECT_EQ(zero["train_samples_per_second"], 640);
  store->down = true;
  EXPECT_THROW(one.Report(), StoreNotReady);
  for (int i = 0; i < kPatience; ++i) EXPECT_THROW(zero.Report(), StoreNotReady);
  EXPECT_EQ(zero.world().Reporting(), 1);
}

TEST_F(Merging, ARankThatRestartsAloneIsStatedAndKeepsItsWork) {
  ScriptedRank zero(0, store);
  ScriptedRank(1, store).Steps(10).Report();
  zero.Steps(10).Report();
  ScriptedRank(1, store).Compile(60s).Steps(10).Report();
  zero.Steps(1, 60s).Steps(9).Report();
  EXPECT_EQ(zero.world().ranks[1].state, RankState::kRestarted);
  EXPECT_EQ(zero["train_samples"], 40 * 32);
  EXPECT_EQ(zero["train_samples_per_second"], 640);
}

TEST_F(Merging, ANewAttemptIgnoresWhatTheLastOneLeftInTheStore) {
  ScriptedRank(1, store).Steps(1000).Finish();
  ScriptedRank(0, store).Steps(1000).Report();
  ScriptedRank zero(0, store);
  zero.Report();
  EXPECT_EQ(zero.world().attempt, 2);
  EXPECT_EQ(zero.world().ranks[1].state, RankState::kMissing);
  ScriptedRank(1, store).Steps(10).Report();
  zero.Steps(10).Report();
  EXPECT_EQ(zero.world().ranks[1].state, RankState::kReporting);
  EXPECT_EQ(zero["train_samples"], 640);
}

TEST_F(Merging, ARankThatEndsARestartBeforeRankZeroHasLookedIsCounted) {
  ScriptedRank(0, store).Steps(1000).Report();
  setenv("TORCHELASTIC_RESTART_COUNT", "1", /*overwrite=*/1);
  ScriptedRank one(1, store);
  ScriptedRank zero(0, store);
  unsetenv("TORCHELASTIC_RESTART_COUNT");
  one.Steps(10).Finish();
  zero.Steps(10).Finish();
  EXPECT_EQ(zero.world().attempt, 2);
  EXPECT_EQ(zero["train_samples"], 640);
}

TEST_F(Merging, WhenRankZeroRestartsAloneTheOthersCountFromThen) {
  ScriptedRank one(1, store);
  one.Compile(30s).Steps(1000).Report();
  ScriptedRank(0, store).Steps(1000).Report();
  ScriptedRank zero(0, store);
  zero.Report();
  one.Compile(60s).Steps(10).Report();
  zero.Steps(1, 60s).Steps(9).Report();
  EXPECT_EQ(zero["train_samples"], 640);
  EXPECT_EQ(zero["train_samples_per_second"], 640);
}

TEST_F(Merging, AForeignValueIsReportedAndLeftOut) {
  ScriptedRank zero(0, store);
  store->Set("steptare/job/1", "hello");
  EXPECT_THAT([&] { zero.Report(); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("the report of rank 1 is left out")));
  EXPECT_EQ(zero.world().Reporting(), 1);
}

TEST_F(Merging, RankZeroListsTheEndpoints) {
  const std::filesystem::path file = std::filesystem::path(testing::TempDir()) / "sd/job.json";
  ScriptedRank(1, store, {.address = "[::1]:9001", .key = "job"}).Report();
  ScriptedRank(0, store, {.address = "127.0.0.1:9000", .targets_file = file, .key = "job"})
      .Report();
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  EXPECT_EQ(text.str(), "[{\"targets\": [\n  \"127.0.0.1:9000\",\n  \"[::1]:9001\"\n]}]\n");
  EXPECT_THAT(internal::ReachableAddress("0.0.0.0:9000"),
              testing::AllOf(testing::EndsWith(":9000"), testing::Not(HasSubstr("0.0.0.0"))));
  EXPECT_EQ(internal::TargetsText(std::array<std::string, 1>{"a\", \"b"}),
            "[{\"targets\": [\n]}]\n");
}

TEST_F(Merging, BadSetUpThrowsAtOnce) {
  EXPECT_THROW(ScriptedRank(0, nullptr), std::invalid_argument);
  EXPECT_THROW(ScriptedRank(0, store, {.interval = 0s}), std::invalid_argument);
  EXPECT_THROW(ScriptedRank(0, store, {.targets_file = "targets.txt"}), std::invalid_argument);
  ManualJob job(2);
  EXPECT_THAT([&] { const Exporters unused(job.ranks[0].run, {.merge_ranks = true}); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("link Steptare's torch_store")));
}

TEST_F(Merging, AJobOfOneRankNeedsNoStore) {
  ManualJob job(1);
  const Exporters exporters(job.ranks[0].run, {.merge_ranks = true});
  job.Phase("train", [&] { job.Steps(10); });
  EXPECT_EQ(Summary(job.ranks[0].run.Finish().snapshot().world->job)["train_samples"], 320);
}

TEST(Report, KeepsTheLargestTareWhenEveryStepHasSome) {
  std::vector<TareEvent> events(10'000, {.prefix = "train", .duration = 1us});
  for (int i = 0; i < std::ssize(events); ++i) events[i].step = i + 1;
  events[17].duration = 60s;
  internal::Report report;
  report.Advance({}, events);
  const std::string bytes = Encode(report);
  EXPECT_LT(bytes.size(), 5000);
  EXPECT_THAT(internal::Decode(bytes).tare,
              testing::Contains(testing::Field(&internal::ReportedTare::duration, 60s)));
}

TEST(Report, TheLargestFitsInItsStatedBound) {
  constexpr std::int64_t kLarge = std::int64_t{1} << 55;
  PrefixTotals prefix{.gross = Duration(kLarge), .steps = kLarge, .step_sum = Duration(kLarge)};
  prefix.time.fill(Duration(kLarge));
  prefix.work.fill(1e29 / 3);
  prefix.step_buckets.fill(kLarge);
  for (char backend = 'a'; backend < 'i'; ++backend)
    prefix.compiles[std::string(128, backend)] = kLarge;
  Snapshot snapshot;
  std::vector<TareEvent> events;
  for (int i = 0; i < 64; ++i) {
    prefix.name = std::string(125, 'p') + std::to_string(100 + i);
    snapshot.prefixes.push_back(prefix);
    for (int step = 0; step < 20; ++step) {
      events.push_back(
          {.prefix = prefix.name, .step = kLarge + step, .duration = Duration(kLarge)});
    }
  }
  internal::Report report;
  report.Advance(snapshot, events);
  EXPECT_LE(Encode(report).size(), 140'000);
  EXPECT_EQ(internal::Decode(Encode(report)).snapshot.prefixes, snapshot.prefixes);
}

TEST(Report, ADamagedOneIsRefusedOrReadButNeverOverrun) {
  ManualJob job(1);
  job.Phase("train", [&] { job.Step(CompileOn(0, 60)); });
  const Snapshot last = job.ranks[0].run.Finish().snapshot();
  internal::Report report;
  report.Advance(last, job.ranks[0].recorder->events);
  const std::string bytes = Encode(report);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THROW(internal::Decode(bytes.substr(0, size)), std::invalid_argument);
  }
  std::mt19937 random(1);
  int refused = 0;
  for (int i = 0; i < 2000; ++i) {
    std::string damaged = bytes;
    damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      WorldMerger merger;
      merger.Add(internal::Decode(damaged).snapshot, {});
      merger.FinalView();
    } catch (const std::invalid_argument&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 500);
}

TEST(SocketStore, AnAnswerThatComesTooLateIsNotTakenForTheNext) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  const auto store = SocketStore(ends[0], 10ms);
  const auto answer = [&](const std::string& value) {
    const auto sized = [](const std::string& part) {
      const auto size = static_cast<std::uint32_t>(part.size());
      return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + part;
    };
    const std::string message = sized(sized("ok") + sized(value));
    ASSERT_EQ(write(ends[1], message.data(), message.size()), std::ssize(message));
  };
  const std::array<std::string, 1> keys = {"key"};
  EXPECT_THAT([&] { store->Get(keys); }, ThrowsMessage<std::runtime_error>(HasSubstr("answer")));
  answer("late");
  answer("right");
  EXPECT_THAT(store->Get(keys), testing::ElementsAre("right"));
  close(ends[1]);
  EXPECT_THAT([&] { store->Get(keys); }, ThrowsMessage<std::runtime_error>(HasSubstr("closed")));
}

}  // namespace
}  // namespace steptare::test
