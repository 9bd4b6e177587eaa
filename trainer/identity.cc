#include "trainer/identity.h"

#include <array>
#include <stdexcept>

#include "metrics/account/names.h"
#include "metrics/process/environment.h"

namespace steptare::internal {
namespace {

struct Launcher {
  const char* rank;
  const char* world_size;
  const char* local_rank;
};

// The innermost first: torchrun and mpirun are often started by Slurm.
constexpr std::array<Launcher, 3> kLaunchers = {{
    {"RANK", "WORLD_SIZE", "LOCAL_RANK"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"},
}};

std::optional<int> Choose(std::optional<int> given, const char* variable) {
  const std::string text = Variable(variable);
  // By the convention of torch's launchers, -1 means that the job is not distributed.
  if (given || text.empty() || text == "-1") return given;
  const std::optional<int> value = ParseNumber<int>(text);
  if (!value) {
    throw std::invalid_argument(
        std::string(variable) + " is '" + Printable(text) +
        "', which is no whole number: correct it, or give the run its rank and world size");
  }
  return value;
}

}  // namespace

Identity ResolveIdentity(const RunOptions& options) {
  if (options.name.empty()) throw std::invalid_argument("the run's name is empty: give it one");
  Launcher launcher = kLaunchers.front();
  for (const Launcher& candidate : kLaunchers) {
    if (Variable(candidate.rank).empty()) continue;
    launcher = candidate;
    break;
  }
  Identity identity{.run = CleanName(options.name)};
  const std::optional<int> world_size = Choose(options.world_size, launcher.world_size);
  // A run told that it is alone is rank 0, whatever job it is in.
  const bool alone = options.world_size == 1;
  identity.rank = (alone ? options.rank : Choose(options.rank, launcher.rank)).value_or(0);
  identity.local_rank =
      (alone ? options.local_rank : Choose(options.local_rank, launcher.local_rank))
          .value_or(identity.rank);
  identity.replica = options.replica.value_or(identity.rank);
  constexpr int kMaxWorldSize = 1 << 20;
  identity.world_size = world_size.value_or(std::min(identity.rank, kMaxWorldSize) + 1);
  if (identity.rank < 0 || identity.rank >= identity.world_size ||
      identity.world_size > kMaxWorldSize) {
    throw std::invalid_argument(
        "rank " + std::to_string(identity.rank) + " in a world of size " +
        std::to_string(identity.world_size) +
        ": the rank must be from 0 to the size less 1, and the size at most " +
        std::to_string(kMaxWorldSize));
  }
  if (identity.replica < 0 || identity.local_rank < 0) {
    throw std::invalid_argument("replica " + std::to_string(identity.replica) + ", local rank " +
                                std::to_string(identity.local_rank) + ": neither may be negative");
  }
  return identity;
}

}  // namespace steptare::internal
