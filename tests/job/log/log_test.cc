
#include <cmath>
#include <csignal>
#include <limits>

#include "steptare/run_log.h"
#include "steptare/version.h"
#include "tests/job/log/scratch.h"
#include "tests/support/full_disk.h"
#include "tests/support/manual_run.h"

namespace steptare::test {
namespace {

using std::chrono::seconds;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(RunLog, GivesBackTheLastSnapshotAndEveryEventOfARealRun) {
  const Scratch scratch;
  ManualRun t({.name = "digits", .total_steps = 50, .peak_flops_per_second = 9.89e14});
  const auto log = std::make_shared<RunLog>(scratch.folder / "not" / "yet");
  t.run.AddExporter(log, log->options());
  t.run.SetGlobalStep(40);
  t.run.compiles().SetQuality("jit", Quality::kPartial);
  t.Spend(Category::kPrepare, 0.25);
  for (const int step : t.run.Loop("train", t.Fetches(4, 0.1))) {
    t.Pass(0.4);
    t.run.Add({.samples = 10, .tokens = 0.1, .flops = 1.2345678901234567e20});
    t.run.Record("loss", 1.0 / (step + 3));
    if (step == 0) {
      auto span = t.run.Compiling("jit");
      t.Pass(6);
      span.End({.function = "f\"\\\n", .reason = "größe\t\x1b[2J", .cache_hit = false});
    }
    if (step == 1) {
      const auto eval = t.run.Phase("eval");
      t.Compile(2);
    }
    if (step == 3) t.Spend(Category::kCheckpoint, 1);
  }
  t.run.Add({.samples = -1});
  const Snapshot live = t.run.Finish().snapshot();

  const LogContents read = scratch.Read();
  EXPECT_EQ(read.last, live);
  EXPECT_EQ(read.last.first_step, 40);
  EXPECT_EQ(read.header.steptare_version, kVersion);
  EXPECT_EQ(read.header.pid, getpid());
  ASSERT_EQ(read.tare.size(), 5);
  ASSERT_EQ(t.recorder->events.size(), 5);
  for (std::size_t i = 0; i < 5; ++i) EXPECT_EQ(read.tare[i].event, t.recorder->events[i]);
}

TEST(RunLog, KeepsEveryNanosecondOfAYearAndScalarsThatAreNotFinite) {
  const Scratch scratch;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Snapshot snapshot = SnapshotAt(std::chrono::hours(24 * 365) + Duration(1));
  snapshot.prefixes[1].scalars = {{"up", kInfinity}, {"down", -kInfinity}, {"tiny", 5e-324}};
  RunLog log(scratch.folder);
  log.Export(snapshot, {});
  EXPECT_EQ(scratch.Read().last, snapshot);
  snapshot.prefixes[1].scalars["loss"] = std::nan("");
  log.Export(snapshot, {});
  EXPECT_TRUE(std::isnan(scratch.Read().last.prefixes[1].scalars.at("loss")));
}

TEST(RunLog, WritesAPrefixOnlyWhenItHasChangedAndAtTheEnd) {
  const Scratch scratch;
  RunLog log(scratch.folder);
  const auto mentions = [&] {
    const std::string text = TextOf(scratch.Files().at(0));
    int count = 0;
    for (auto at = text.find("\"none\""); at != text.npos; at = text.find("\"none\"", at + 1)) {
      ++count;
    }
    return count;
  };
  log.Export(SnapshotAt(seconds(1)), {});
  log.Export(SnapshotAt(seconds(2)), {});
  EXPECT_EQ(mentions(), 1);
  EXPECT_EQ(scratch.Read().last, SnapshotAt(seconds(2)));
  log.Export(SnapshotAt(seconds(3), /*finished=*/true), {});
  EXPECT_EQ(mentions(), 2);
}

TEST(RunLog, StaysInItsFolderAndOverwritesNothingWhateverTheName) {
  for (const std::string& name : std::vector<std::string>{"../up", "/abs", "a b", "..", "-rf",
                                                          "数字", "a\nb", std::string(128, 'x')}) {
    const Scratch scratch;
    Snapshot snapshot = SnapshotAt(seconds(1), /*finished=*/true);
    snapshot.identity.run = name;
    for (int i = 0; i < 3; ++i) RunLog(scratch.folder / "runs").Export(snapshot, {});
    ASSERT_EQ(scratch.Files().size(), 3) << name;
    for (const auto& file : scratch.Files()) {
      EXPECT_EQ(file.parent_path(), scratch.folder / "runs");
      EXPECT_THAT(file.filename().string(),
                  testing::MatchesRegex("[A-Za-z0-9_][-A-Za-z0-9_.]*\\.jsonl"));
      EXPECT_EQ(internal::ReadOutline(internal::ExtentsOf(file).at(0)).header.identity.run, name);
    }
  }
}

TEST(RunLog, LosesNothingToADiskThatIsFullForAWhile) {
  const Scratch scratch;
  RunLog log(scratch.folder);
  const std::array<TareEvent, 1> compile = {
      {{.prefix = "train", .step = 1, .category = Category::kCompile, .duration = seconds(6)}}};
  const auto fails_at = [&](rlim_t bytes, int second) {
    const FullDisk full(bytes);
    try {
      log.Export(SnapshotAt(seconds(second)), compile);
    } catch (const std::system_error&) {
      return true;
    }
    return false;
  };
  EXPECT_TRUE(fails_at(20, 1));
  EXPECT_THAT(scratch.Files(), testing::IsEmpty());
  log.Export(SnapshotAt(seconds(2)), {});
  // There is room for a part of the line, which must not stay.
  EXPECT_TRUE(fails_at(file_size(scratch.Files().at(0)) + 20, 3));
  EXPECT_EQ(scratch.Read().last.wall, seconds(2));
  log.Export(SnapshotAt(seconds(4)), {});
  EXPECT_EQ(scratch.Read().last, SnapshotAt(seconds(4)));
  EXPECT_EQ(scratch.Read().tare.size(), 2);
}

TEST(RunLog, RefusesAnEmptyFolderNameAndASecondRun) {
  EXPECT_THAT([] { RunLog(""); }, ThrowsMessage<std::invalid_argument>(HasSubstr("folder")));
  const Scratch scratch;
  RunLog log(scratch.folder);
  log.Export(SnapshotAt(seconds(1), /*finished=*/true), {});
  EXPECT_THAT([&] { log.Export(SnapshotAt(seconds(1)), {}); },
              ThrowsMessage<std::logic_error>(HasSubstr("one run")));
}

}  // namespace
}  // namespace steptare::test
