// What one rank is told by the process that started it, and how it answers. A rank is the same
// program with the same arguments, so it has the options already and is only told which case is
// its own.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>

#include "toolkit/bench/child_process.h"
#include "toolkit/bench/measure.h"

namespace steptare::internal {

using RankOutcome = std::variant<RankResult, BenchFailure>;

struct RankJob {
  int benchmark = 0;  // Among those of one program, from 0.
  std::size_t case_index = 0;
  int rank = 0;
  // False where only the cold compile is wanted.
  bool timed = true;
  // Shared by the ranks, and empty at their start.
  std::filesystem::path folder;

  // Empty in a process that is no rank.
  static std::optional<RankJob> FromEnvironment();
  Variables ToEnvironment() const;

  // For c10d's FileStore: the ranks meet without a port.
  std::filesystem::path StorePath() const { return folder / "store"; }
  std::filesystem::path OutputPath() const { return folder / (std::to_string(rank) + ".txt"); }
  std::filesystem::path OutcomePath() const { return OutputPath().replace_extension("outcome"); }

  // Written aside and renamed. Throws if it cannot be.
  void WriteOutcome(const RankOutcome& outcome) const;
  std::optional<RankOutcome> ReadOutcome() const;
};

// The name of a case's run, and the folder of its logs: empty for none.
std::string RunName(const BenchOptions& options, const BenchCase& bench_case);
std::filesystem::path LogFolder(const BenchOptions& options, const BenchCase& bench_case);

}  // namespace steptare::internal
