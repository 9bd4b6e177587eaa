// Rank 0's side of the live merge: it reads the other ranks' reports, tells news from what it has
// seen or an earlier attempt has left, and feeds the merger. The exporter's thread owns it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "job/ranks/world_merger.h"
#include "steptare/store.h"
#include "trainer/ranks/report.h"

namespace steptare::internal {

// `job` is what all keys of one run begin with.
inline std::string RankKey(const std::string& job, int rank) { return job + std::to_string(rank); }

class Collector {
 public:
  // `attempt` is the least that this attempt's number can be.
  Collector(const std::string& job, int world_size, int attempt);

  void AddOwn(const Snapshot& snapshot, std::span<const TareEvent> events);
  // Throws if the store fails, or after all others are read, if a report is bad.
  void Read(Store& store);
  // Whether a rank that has not been given up on has yet to finish.
  bool Awaits() const;
  bool HasHeard() const;
  // From here on, a report shows that its rank has outlived rank 0's run.
  void BeginLastWait() { in_last_wait_ = true; }
  // Ends a round.
  WorldView View(bool final);
  // Of the other ranks' endpoints, by rank; empty where none is known.
  std::vector<std::string> Addresses() const;

 private:
  struct Peer {
    std::size_t digest = 0;  // Of the last value read.
    std::optional<std::int64_t> process;
    std::int64_t sequence = 0;
    std::string address;
    int silent_rounds = 0;
    bool finished = false;
    bool heard_in_last_wait = false;
    // Its report from before rank 0 restarted, to be subtracted if that process has lived on.
    std::unique_ptr<Report> earlier;
  };

  std::vector<std::string> Values(Store& store) const;
  void Begin(Store& store);
  void Take(int rank, Report report);

  std::vector<std::string> keys_;  // By rank. That of rank 0 holds the number of the attempt.
  std::vector<Peer> peers_;
  int attempt_;
  bool begun_ = false;
  bool in_last_wait_ = false;
  Duration own_wall_{};
  WorldMerger merger_;
};

}  // namespace steptare::internal
