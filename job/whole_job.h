// The whole job's figures, from the accounts of its ranks and workers. Pure functions.
#pragma once

#include <span>

#include "base/text/wording.h"
#include "steptare/world_view.h"

namespace steptare::internal {

// A gauge of each job with workers: how many that train are summed in it.
inline constexpr const char* kWorkersSummed = "workers_summed";
int WorkersSummed(const Snapshot& job);

// A gauge of a run that made way for another: the script's own, or that of a process below it.
inline constexpr const char* kSupersededGauge = "superseded";
// Its value for a process that seems only to start others. That is void once it opens a phase.
inline constexpr double kSeemsALauncher = 2;
// Whether it has that gauge and no work, and so is no run of its own.
bool HasMadeWay(const Snapshot& own);

// A key of a rank's set-up: the HOST:PORT at which rank 0 serves the whole job.
inline constexpr const char* kJobsPage = "page of the job";

// The job of a process's own snapshot: that of its world view if it has one, else as OwnShare.
// A job's snapshot is left as it is.
Snapshot WholeJob(const Snapshot& own);

// The figures of `world`, which they carry unless there is only one rank.
Snapshot JobOfWorld(std::shared_ptr<const WorldView> world);

// Of one rank among several, with its net time marked unless it is known to hold no wait.
Snapshot OwnShare(Snapshot own);

// What a process's own snapshot says of it.
RankView RankOfProcess(const Snapshot& own);

// One process, or the merged ranks of one process group.
struct Process {
  UnixTime start;
  Snapshot job;
};

bool HasSteps(const Snapshot& snapshot);
// Or steps.
bool HasWork(const Snapshot& snapshot);

// Work adds up, and time as far as they did not run at once: so the rate is a stopwatch's. Those
// without steps are left out, and it is empty if that is all.
std::optional<Process> SumOf(std::span<const Process* const> workers);

// The job of a script and the workers that it started.
std::shared_ptr<WorldView> WithWorkers(const Process& starter, const Process& workers);

}  // namespace steptare::internal
