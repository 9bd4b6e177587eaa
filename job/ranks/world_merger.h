// Merges the ranks' accounts into the job's: the one piece of code behind both the live world view
// and reports from logs. It does no I/O and reads no clock. One thread at a time may use a merger.
#pragma once

#include <memory>
#include <span>

#include "steptare/tare_event.h"
#include "steptare/world_view.h"

namespace steptare {

class WorldMerger {
 public:
  WorldMerger();
  ~WorldMerger();
  WorldMerger(WorldMerger&&) noexcept;
  WorldMerger& operator=(WorldMerger&&) noexcept;

  // A rank's later snapshot, and its tare events since the one before. From a log, the last
  // snapshot with all events will do. Ranks may come in any order. Throws std::invalid_argument,
  // and changes nothing, for another run or world size than the first snapshot had.
  void Add(const Snapshot& snapshot, std::span<const TareEvent> events);

  // The next snapshot of `rank` is from a new process, whose counters start at zero again.
  void Restart(int rank);
  // Waits no longer for `rank`, which is missing or dead until its next snapshot.
  void GiveUpOn(int rank);

  // The job up to the latest step that all awaited ranks have reported. Call it once after each
  // round of snapshots, in which that of rank 0 is the first to be taken.
  WorldView View();
  // The job as far as it is known, waiting for nobody. Ranks that have not finished are dead,
  // but for those in `still_running`.
  WorldView FinalView(std::span<const int> still_running = {});

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace steptare
