// The processes that a script starts, on one host. Each keeps its account in a file of one folder,
// from which any process can make the whole job's figures.
#pragma once

#include <filesystem>
#include <optional>

#include "steptare/run.h"
#include "steptare/world_view.h"

namespace steptare::internal {

// From now on the run keeps a file in `folder`. That of the `starter`, which started the others,
// also carries their world view once one of them has a step.
void ReportToFolder(Run& run, const std::filesystem::path& folder, bool starter);

// Ranks of one process group are merged, and what is not in lockstep is summed. Empty unless a
// process other than the starter has a step. One that has not finished is `dead`, or else running.
std::optional<WorldView> MergeFolder(const std::filesystem::path& folder, bool dead,
                                     bool with_starter = true);

// The job of the snapshot's world view, if it has one, with that view. It is in doubt if a rank did
// not finish.
Snapshot WholeJob(const Snapshot& snapshot);

}  // namespace steptare::internal
