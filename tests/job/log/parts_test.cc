// A log that goes on in new files.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "job/log/reading/finding_logs.h"
#include "steptare/run_log.h"
#include "tests/job/log/scratch.h"

namespace {
bool files_are_written_once = false;
}

// As Mountpoint for S3 has it.
extern "C" int open(const char* path, int flags, ...) {
  if (files_are_written_once && (flags & (O_WRONLY | O_CREAT)) == O_WRONLY)
    return errno = EPERM, -1;
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags, 0666));
}

namespace steptare::test {
namespace {

namespace fs = std::filesystem;
using std::chrono::seconds;
using testing::ElementsAre;

struct Parts : testing::Test {
  ~Parts() override { files_are_written_once = false; }

  // With a save that began then.
  void Write(int second, bool finished = false) {
    Snapshot snapshot = SnapshotAt(seconds(second), finished);
    snapshot.events = {{.number = 1, .kind = "stall"}};
    const TareEvent save{
        .prefix = "train", .category = Category::kCheckpoint, .start = seconds(second)};
    log.Export(snapshot, {&save, 1});
  }

  void Read() {
    const auto warn = [&](const std::string& warning) { warnings.push_back(warning); };
    const std::vector<internal::LogOutline> logs = internal::FindLogs({scratch.folder}, warn);
    ASSERT_EQ(logs.size(), 1);
    internal::LogReader reader(logs[0], warn);
    using Record = internal::LogReader::Record;
    for (Record record; (record = reader.Next()) != Record::kNone;) {
      if (record == Record::kTare) saves.push_back(reader.tare().event.start / seconds(1));
      if (record == Record::kSnapshot) events += reader.snapshot().events.size();
    }
    last = reader.snapshot();
  }

  Scratch scratch;
  RunLog log{scratch.folder};
  std::vector<std::string> warnings;
  std::vector<int> saves;
  std::size_t events = 0;
  Snapshot last;
};

TEST_F(Parts, OfALogThatWasMovedAreReadAsOneAndTheirCopiesOnce) {
  Write(1);
  fs::copy(scratch.Files().at(0), scratch.folder / "short copy.jsonl");
  Write(2);
  for (const fs::path& path : scratch.Files()) {
    if (internal::IsNamedAsLog(path)) fs::rename(path, scratch.folder / "z.jsonl");
  }
  Write(3);
  Write(4, /*finished=*/true);
  Read();
  EXPECT_THAT(saves, ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(std::tuple(events, last.wall, last.finished), std::tuple(1, seconds(4), true));
  EXPECT_THAT(warnings,
              ElementsAre(testing::HasSubstr("short copy.jsonl: skipped, because it is a copy")));
}

TEST_F(Parts, ThatCannotGrowComeEverLessOftenAndLoseNothing) {
  files_are_written_once = true;
  for (int second = 0; second < 7200; second += 3) Write(second);
  Write(7200, /*finished=*/true);
  // Every 3 s for three minutes, then at a sixtieth of the age, and each minute after an hour.
  EXPECT_THAT(scratch.Files().size(), testing::AllOf(testing::Gt(250), testing::Lt(310)));
  Read();
  EXPECT_EQ(saves.size(), 2401);
  EXPECT_TRUE(std::ranges::is_sorted(saves));
  EXPECT_EQ(std::tuple(events, last.wall), std::tuple(1, seconds(7200)));
  EXPECT_THAT(warnings, testing::IsEmpty());
}

TEST_F(Parts, ThatCannotGrowStillTellOfAStallAtOnceAndOfALaterExitStatus) {
  files_are_written_once = true;
  Write(3600);
  Write(3603);
  Write(3606);
  EXPECT_EQ(scratch.Files().size(), 2);
  Snapshot snapshot = SnapshotAt(seconds(3609));
  snapshot.stalled = true;
  log.Export(snapshot, {});
  EXPECT_EQ(scratch.Files().size(), 3);
  snapshot.finished = true;
  for (const Outcome outcome : {Outcome::kFinished, Outcome::kFailed}) {
    snapshot.outcome = outcome;
    log.Export(snapshot, {});
  }
  Read();
  EXPECT_EQ(last.outcome, Outcome::kFailed);
  EXPECT_THAT(saves, ElementsAre(3600, 3603, 3606));
}

}  // namespace
}  // namespace steptare::test
