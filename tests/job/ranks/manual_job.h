// A job of real runs on manual clocks, driven by one thread, with a barrier that moves the clocks.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>

#include "job/ranks/world_merger.h"
#include "tests/support/manual_run.h"

namespace steptare::test {

class ManualJob {
 public:
  using Action = std::function<void(int rank, ManualRun&)>;

  explicit ManualJob(int size, int ranks_per_replica = 1, RunOptions options = {}) {
    for (int rank = 0; rank < size; ++rank) {
      options.rank = rank;
      options.world_size = size;
      options.replica = rank / ranks_per_replica;
      ranks.emplace_back(options);
    }
  }

  void Each(const Action& action) {
    for (int rank = 0; rank < std::ssize(ranks); ++rank) action(rank, ranks[rank]);
  }

  void Barrier() {
    Duration latest{};
    for (ManualRun& rank : ranks) latest = std::max(latest, rank.clock->Now());
    for (ManualRun& rank : ranks) rank.clock->Advance(latest - rank.clock->Now());
  }

  // Runs `body` inside the phase on every rank.
  void Phase(std::string_view prefix, const std::function<void()>& body) {
    std::deque<Scope> phases;
    for (ManualRun& rank : ranks) phases.push_back(rank.run.Phase(prefix));
    body();
  }

  // A synchronous step: `before`, 0.1 s of work, the exchange of gradients, `after`.
  void Step(const Action& before = {}, const Action& after = {}, Work work = {.samples = 32}) {
    std::deque<Scope> steps;
    for (ManualRun& rank : ranks) steps.push_back(rank.run.Step());
    if (before) Each(before);
    for (ManualRun& rank : ranks) rank.Pass(0.1);
    Barrier();
    if (after) Each(after);
    for (ManualRun& rank : ranks) rank.run.Add(work);
  }

  void Steps(int count) {
    for (int i = 0; i < count; ++i) Step();
  }

  // Finishes the runs, and merges them as a report from their logs does.
  WorldView Merged(const std::vector<int>& without = {}) {
    WorldMerger merger;
    Each([&](int number, ManualRun& rank) {
      const Snapshot last = rank.run.Finish().snapshot();
      if (std::ranges::count(without, number) == 0) merger.Add(last, rank.recorder->events);
    });
    return merger.FinalView();
  }

  std::deque<ManualRun> ranks;
};

inline ManualJob::Action CompileOn(int which, double seconds) {
  return [=](int number, ManualRun& rank) {
    if (number == which) rank.Compile(seconds);
  };
}

inline ManualJob::Action SaveOn(int which, double seconds) {
  return [=](int number, ManualRun& rank) {
    if (number == which) rank.Spend(Category::kCheckpoint, seconds);
  };
}

// 20 steps of 8 samples in 2 s, with no exchange between ranks.
inline void Evaluate(ManualRun& rank, double compile_seconds = 0, int compile_in_step = 0) {
  for (int step : rank.run.Loop("eval", rank.Fetches(20))) {
    if (step == compile_in_step && compile_seconds > 0) rank.Compile(compile_seconds);
    rank.Pass(0.1);
    rank.run.Add({.samples = 8});
  }
}

}  // namespace steptare::test
