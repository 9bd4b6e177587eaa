// Which attempts make a run, and that its id lasts: on histories of jobs that are drawn at random.
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <zlib.h>

#include <list>
#include <random>
#include <set>

#include "job/log/reading/runs.h"
#include "steptare/run_log.h"
#include "tests/job/log/scratch.h"

namespace steptare::internal {
namespace {

namespace fs = std::filesystem;
using std::chrono::seconds;

// All are named "train". Each knows the truth about itself, and writes real logs.
struct Experiment {
  enum Evidence { kSteps, kScheduler, kRunId };

  int number = 0;
  Evidence evidence = kSteps;
  int ranks = 1;
  std::int64_t saved = 0;
  std::int64_t first_step = 0;
  std::int64_t step = 0;
  int attempts = 0;
  bool finished = false;
  std::vector<std::unique_ptr<RunLog>> logs;

  void Start(const fs::path& folder) {
    first_step = step = saved;
    for (int rank = 0; rank < ranks; ++rank) {
      // Its pid is that of no process, and tells whose log it is.
      LogHeader header = HeaderOf({}, std::chrono::system_clock::now());
      header.pid = kNoProcess + number;
      header.parent_pid = number;
      header.master_port = std::to_string(number);
      header.job_id = header.scheduler_job =
          std::to_string(1000 * number + (evidence == kScheduler ? 0 : attempts));
      header.restart_count = header.scheduler_restarts = evidence == kScheduler ? attempts : 0;
      logs.push_back(std::make_unique<RunLog>(folder, header));
    }
    ++attempts;
  }

  void Write(Outcome outcome) {
    for (int rank = 0; rank < std::ssize(logs); ++rank) {
      Snapshot now = test::SnapshotAt(seconds(step - first_step), outcome != Outcome::kRunning);
      now.identity = {.run = "train", .rank = rank, .world_size = ranks, .replica = rank};
      now.prefixes[1].steps = step - first_step;
      now.first_step = first_step;
      now.global_step = step;
      now.outcome = outcome;
      if (evidence == kRunId) now.run_id = "mine-" + std::to_string(number);
      now.setup["arguments"] = "train.py --lr " + std::to_string(evidence == kSteps ? number : 0) +
                               (attempts > 1 ? " --resume #ab12" : "");
      logs[rank]->Export(now, {});
    }
  }

  static constexpr int kNoProcess = 1 << 23;
};

void Gzip(const fs::path& path) {
  const std::string text = test::TextOf(path);
  gzFile packed = gzopen((path.string() + ".gz").c_str(), "wb");
  gzwrite(packed, text.data(), text.size());
  gzclose(packed);
  fs::remove(path);
}

class History {
 public:
  explicit History(unsigned seed) : random_(seed), keeps_logs_(seed % 3 == 0) {}

  void Happen() {
    Experiment* any = experiments_.empty()
                          ? nullptr
                          : &*std::next(experiments_.begin(), Below(experiments_.size()));
    const int what = Below(10);
    if (any == nullptr || what < 2) {
      // From scratch, or forked from the checkpoint of a model that has no log.
      experiments_.push_back({.number = static_cast<int>(experiments_.size()) + 1,
                              .evidence = static_cast<Experiment::Evidence>(Below(3)),
                              .ranks = 1 + Below(2),
                              .saved = 1000 * Below(2)});
      // With one set-up and no other evidence, forks of one checkpoint could not be told apart.
      if (experiments_.back().evidence == Experiment::kScheduler) experiments_.back().saved = 0;
      experiments_.back().Start(scratch_.folder);
    } else if (what < 8 && !any->logs.empty()) {
      // Killed, pre-empted or finished.
      if (what > 3) any->Write(what == 7 ? Outcome::kFinished : Outcome::kTerminated);
      any->finished = what == 7;
      any->logs.clear();
    } else if (what < 8 && !any->finished) {
      any->Start(scratch_.folder);
    } else if (what >= 8) {
      Disturb();
    }
    // The oldest first, so that those which go on have written since a new one began.
    for (const bool is_new : {false, true}) {
      for (Experiment& each : experiments_) {
        if (each.logs.empty() || (each.step == each.first_step) != is_new) continue;
        each.saved = each.step += 10;
        each.step += 3;
        each.Write(Outcome::kRunning);
      }
    }
  }

  void Check() {
    if (scratch_.Files().empty()) return;
    std::map<std::int64_t, int> runs_of;
    for (const LoggedRun& run : SortIntoRuns(FindLogs({scratch_.folder}, [](auto&) {}))) {
      const std::int64_t owner = run.attempts[0].lead().header.pid;
      ++runs_of[owner];
      ASSERT_EQ(owner_of_id_.emplace(run.id, owner).first->second, owner) << "reused: " << run.id;
      for (const Attempt& attempt : run.attempts) {
        for (const LogOutline& log : attempt.logs) {
          ASSERT_EQ(log.header.pid, owner) << "another's attempt in " << run.id;
          ASSERT_EQ(id_of_log_.emplace(OwnId(log.header), run.id).first->second, run.id)
              << log.path;
        }
      }
    }
    for (const Experiment& each : experiments_) {
      if (!keeps_logs_ && each.evidence != Experiment::kRunId) continue;
      ASSERT_LE(runs_of[Experiment::kNoProcess + each.number], 1) << "split: " << each.number;
    }
  }

 private:
  int Below(std::size_t count) { return static_cast<int>(random_() % count); }

  // Of a log that is written no more.
  void Disturb() {
    std::vector<fs::path> files = scratch_.Files();
    if (files.empty()) return;
    std::ranges::sort(
        files, {}, [](const fs::path& of) { return ReadOutline(ExtentsOf(of)[0]).header.start; });
    const fs::path path = files[Below(files.size())];
    const auto number = ReadOutline(ExtentsOf(path)[0]).header.pid - Experiment::kNoProcess;
    if (!std::next(experiments_.begin(), number - 1)->logs.empty()) return;
    const int how = keeps_logs_ ? 0 : Below(3);
    if (how == 0 && path.extension() != ".gz") Gzip(path);
    if (how == 1) fs::remove(path);
    if (how != 2) return;
    const fs::path folder = scratch_.folder / ("old" + std::to_string(++moves_));
    fs::create_directory(folder);
    fs::rename(path, folder / path.filename());
  }

  test::Scratch scratch_;
  std::mt19937 random_;
  bool keeps_logs_;  // Where they are, gzipped or not. Then no run may fall apart either.
  int moves_ = 0;
  std::list<Experiment> experiments_;
  std::map<std::string, std::int64_t> owner_of_id_;
  std::map<std::string, std::string> id_of_log_;
};

TEST(Identity, NoRunHoldsAnothersAttemptAndNoIdChangesOrIsReused) {
  const char* more = std::getenv("STEPTARE_TEST_HISTORIES");
  for (unsigned seed = 0; seed < (more != nullptr ? std::stoul(more) : 9); ++seed) {
    History history(seed);
    for (int event = 0; event < 30; ++event) {
      history.Happen();
      ASSERT_NO_FATAL_FAILURE(history.Check()) << "seed " << seed << ", event " << event;
    }
  }
}

TEST(Spool, GivesBackTheRoomOfALogThatIsDropped) {
  const test::Scratch scratch;
  std::ofstream(scratch.folder / "a")
      << R"({"format":"steptare-run-log"})" << std::string(1 << 20, ' ');
  Gzip(scratch.folder / "a");
  const Extent kept = ExtentsOf(scratch.folder / "a.gz").at(0);
  for (int i = 0; i < 8; ++i) ExtentsOf(scratch.folder / "a.gz");
  struct stat status{};
  ASSERT_EQ(fstat(fileno(kept.spool.get()), &status), 0);
  EXPECT_LT(status.st_blocks * 512, 2 << 20);
}

}  // namespace
}  // namespace steptare::internal
