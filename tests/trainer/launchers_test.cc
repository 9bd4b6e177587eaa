// A process's place in its job. Slurm's variables are those that a real Slurm 22.05 set.
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "tests/support/manual_run.h"

namespace steptare {
namespace {

// Rank, world size and local rank under these variables, given as NAME=VALUE with spaces between.
std::array<int, 3> PlaceUnder(const std::string& variables, RunOptions options = {}) {
  std::istringstream words(variables);
  std::vector<std::string> names;
  for (std::string word; words >> word;) {
    names.push_back(word.substr(0, word.find('=')));
    setenv(names.back().c_str(), word.substr(word.find('=') + 1).c_str(), 1);
  }
  const Identity found = steptare::Run(std::move(options)).Snapshot().identity;
  for (const std::string& name : names) unsetenv(name.c_str());
  return {found.rank, found.world_size, found.local_rank};
}

using Place = std::array<int, 3>;
constexpr Place kAlone = {0, 1, 0};

std::string Batch(const std::string& more = "") {
  return "SLURM_GTIDS=0 SLURM_LOCALID=0 SLURM_NPROCS=3 SLURM_NTASKS=3 SLURM_PROCID=0 " + more;
}

TEST(Launchers, ABatchScriptWithoutSrunIsAlone) {
  EXPECT_EQ(PlaceUnder(Batch()), kAlone);
  EXPECT_EQ(PlaceUnder("SLURM_NPROCS=3 SLURM_NTASKS=3"), kAlone);  // salloc
}

TEST(Launchers, TheTasksOfSrunAreTheRanks) {
  const std::string step = Batch("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=3 ");
  EXPECT_EQ(PlaceUnder(step), (Place{0, 3, 0}));
  EXPECT_EQ(PlaceUnder(step + "SLURM_PROCID=2 SLURM_LOCALID=2"), (Place{2, 3, 2}));
  // srun -n1 --preserve-env, and salloc's interactive step.
  EXPECT_EQ(PlaceUnder(Batch("SLURM_STEP_ID=2 SLURM_STEP_NUM_TASKS=1")), kAlone);
  EXPECT_EQ(PlaceUnder(Batch("SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=1")), kAlone);
}

TEST(Launchers, WhatIsTypedIntoTheShellOfSrunIsAlone) {
  // A task with no arguments, as the shell of `srun --pty bash` is.
  FILE* const shell = popen("exec cat", "w");  // NOLINT(bugprone-command-processor)
  std::ifstream children("/proc/thread-self/children");
  int task = 0;
  children >> task;
  ASSERT_GT(task, 0);
  const auto command = [&] {
    std::string word;
    std::getline(std::ifstream("/proc/" + std::to_string(task) + "/cmdline"), word, '\0');
    return word;
  };
  while (command() != "cat") usleep(1000);
  const std::string step =
      Batch("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=3 SLURM_PTY_PORT=41147 SLURM_TASK_PID=");
  EXPECT_EQ(PlaceUnder(step + std::to_string(task)), kAlone);
  EXPECT_EQ(PlaceUnder(step + std::to_string(getpid())), (Place{0, 3, 0}));
  pclose(shell);
}

TEST(Launchers, ProcessesThatATaskStartsHaveLocalRanksOfTheirOwn) {
  for (const std::string& slurm : {Batch(), Batch("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 ")}) {
    // Lightning's own launcher, and torch.multiprocessing.spawn.
    EXPECT_EQ(PlaceUnder(slurm + "LOCAL_RANK=3 NODE_RANK=0 WORLD_SIZE=4"), (Place{3, 4, 3}));
    EXPECT_EQ(PlaceUnder(slurm, {.rank = 3, .world_size = 4}), (Place{3, 4, 3}));
  }
  const std::string second_node = "LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=8";
  EXPECT_EQ(PlaceUnder(second_node, {.rank = 5}), (Place{5, 8, 1}));
  EXPECT_EQ(PlaceUnder(second_node + " SLURM_PROCID=5 SLURM_NTASKS=8 SLURM_LOCALID=1"),
            (Place{5, 8, 1}));
  const test::CapturedLog log;
  PlaceUnder(second_node);
  EXPECT_THAT(log.lines(), testing::ElementsAre(testing::HasSubstr("give the run its rank")));
}

}  // namespace
}  // namespace steptare
