#include "trainer/identity.h"

#include <unistd.h>

#include <fstream>
#include <stdexcept>

#include "account/names.h"
#include "base/process/environment.h"
#include "base/text/format.h"
#include "steptare/logging.h"

namespace steptare::internal {
namespace {

struct Launcher {
  const char* rank;
  const char* world_size;
  const char* local_rank;
};

std::optional<int> Choose(std::optional<int> given, const char* variable) {
  const std::string text = Variable(variable);
  // By the convention of torch's launchers, -1 means that the job is not distributed.
  if (given || text.empty() || text == "-1") return given;
  const std::optional<int> value = ParseNumber<int>(text);
  if (!value) {
    throw std::invalid_argument(
        Format("{} is '{}', which is not a whole number: correct it or unset it", variable,
               Printable(text)));
  }
  return value;
}

bool IsSet(const char* variable) { return !Variable(variable).empty(); }

// Under `srun --pty bash` only task 0 has the terminal, and what is typed there runs once.
bool TypedIntoSlurmsShell() {
  const std::optional<int> task = ParseNumber<int>(Variable("SLURM_TASK_PID"));
  if (!IsSet("SLURM_PTY_PORT") || !task || *task == getpid()) return false;
  std::ifstream command(Format("/proc/{}/cmdline", *task));
  std::string word;
  if (!std::getline(command, word, '\0')) return false;
  while (std::getline(command, word, '\0')) {
    if (!word.starts_with('-')) return false;
  }
  return true;
}

// A batch script is given rank 0 of all the tasks that were asked for, but is in no step.
bool IsSlurmTask() {
  if (Variable("SLURM_PROCID") != "0") return IsSet("SLURM_PROCID");
  return (IsSet("SLURM_STEP_ID") || IsSet("SLURM_STEP_NUM_TASKS")) && !TypedIntoSlurmsShell();
}

// The innermost: torchrun and mpirun are often started by Slurm, and any of them may start a
// program that starts the ranks itself.
Launcher FindLauncher(const RunOptions& options) {
  constexpr Launcher kTorch = {"RANK", "WORLD_SIZE", "LOCAL_RANK"};
  if (IsSet(kTorch.rank)) return kTorch;
  const bool has_ranks = Choose({}, kTorch.local_rank).has_value() && IsSet(kTorch.world_size);
  const std::optional<int> size =
      has_ranks ? Choose(options.world_size, kTorch.world_size) : options.world_size;
  const auto started = [&](const Launcher& launcher) {
    return !(has_ranks || options.rank) || !size ||
           Choose({}, launcher.world_size).value_or(*size) == *size;
  };
  constexpr Launcher kMpi = {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                             "OMPI_COMM_WORLD_LOCAL_RANK"};
  if (IsSet(kMpi.rank) && started(kMpi)) return kMpi;
  // With --preserve-env, SLURM_NTASKS is the allocation's.
  const Launcher slurm = {"SLURM_PROCID",
                          IsSet("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS",
                          "SLURM_LOCALID"};
  if (IsSlurmTask() && started(slurm)) return slurm;
  if (!has_ranks || options.rank) return kTorch;
  // Lightning's own launcher sets no rank, nor how many processes each node has.
  if (Choose({}, "NODE_RANK").value_or(0) > 0) {
    Log(LogLevel::kWarning,
        "NODE_RANK is above 0 and RANK is not set, so this process uses LOCAL_RANK as its rank, "
        "as one on the first node does too: set RANK, or give the run its rank");
  }
  return {kTorch.local_rank, kTorch.world_size, kTorch.local_rank};
}

}  // namespace

Identity ResolveIdentity(const RunOptions& options) {
  if (options.name.empty()) throw std::invalid_argument("the run's name is empty: give it one");
  const Launcher launcher = FindLauncher(options);
  Identity identity{.run = CleanName(options.name)};
  const std::optional<int> world_size = Choose(options.world_size, launcher.world_size);
  // A run told that it is alone is rank 0, whatever job it is in.
  const bool alone = options.world_size == 1;
  identity.rank = (alone ? options.rank : Choose(options.rank, launcher.rank)).value_or(0);
  identity.local_rank =
      (alone ? options.local_rank : Choose(options.local_rank, launcher.local_rank))
          .value_or(identity.rank);
  identity.replica = options.replica.value_or(
      identity.rank / std::max(Choose({}, "STEPTARE_RANKS_PER_BATCH").value_or(1), 1));
  constexpr int kMaxWorldSize = 1 << 20;
  identity.world_size = world_size.value_or(std::min(identity.rank, kMaxWorldSize) + 1);
  if (identity.rank < 0 || identity.rank >= identity.world_size ||
      identity.world_size > kMaxWorldSize) {
    throw std::invalid_argument(
        Format("rank {} in a world of size {}: the rank must be at least 0 and below the "
               "world size, which may be at most {}",
               identity.rank, identity.world_size, kMaxWorldSize));
  }
  if (identity.replica < 0 || identity.local_rank < 0) {
    throw std::invalid_argument(Format("replica {}, local rank {}: neither may be negative",
                                       identity.replica, identity.local_rank));
  }
  return identity;
}

}  // namespace steptare::internal
