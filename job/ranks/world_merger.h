// Merges the ranks' accounts into the job's: the one piece of code behind both the live world view
// and reports from logs. It does no I/O and reads no clock. One thread at a time may use a merger.
#pragma once

#include <span>

#include "job/ranks/prefix_merger.h"

namespace steptare {

class WorldMerger {
 public:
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
  struct Peer {
    bool heard = false;
    bool given_up = false;
    bool finished = false;
    RankView told;  // What its latest snapshot says.
    int restarts = 0;
    std::int64_t first_step = 0;  // Of its first process.
    std::optional<double> peak_flops_per_second;
    bool recompile_limit_reached = false;
    decltype(Snapshot::errors) errors{};
    AmountByName card_joules;
    std::map<std::string, decltype(PrefixTotals::doubts)> doubts;  // By prefix.

    RankState State() const {
      if (!heard) return RankState::kMissing;
      if (finished) return RankState::kFinished;
      if (given_up) return RankState::kDead;
      return restarts > 0 ? RankState::kRestarted : RankState::kReporting;
    }
  };

  bool Knows(int rank) const { return rank >= 0 && rank < std::ssize(peers_); }
  void Admit(const Identity& identity);
  internal::PrefixMerger* Prefix(const std::string& name);
  Snapshot JobOf(const std::vector<internal::MergedPrefix>& merged) const;
  void RaiseCounters(WorldView& view);
  void Forget();

  std::optional<Snapshot> lowest_;  // The latest of the lowest rank.
  std::vector<Peer> peers_;
  std::vector<internal::Member> members_;
  std::vector<internal::PrefixMerger> prefixes_;
  std::int64_t round_ = 0;
  bool ended_ = false;
  std::vector<PrefixTotals> counters_;
  TimeByCause mean_lost_{};
  AmountByName held_;
};

}  // namespace steptare
