// One prefix over all ranks. Its time is that of its lead, the lowest rank that has the prefix, at
// the latest reading that the other ranks have caught up with. The merger's thread owns this.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "job/ranks/waits.h"
#include "steptare/tare_event.h"

namespace steptare::internal {

// What a prefix needs to know of each rank of the job.
struct Member {
  int replica = 0;
  std::int64_t last_round = -1;  // In which it was last heard from.
  bool awaited = true;
};

// One rank's part in the merged prefix.
struct Share {
  int rank = 0;
  TimeByCause lost{};
  // By how much its net time, less what it lost, exceeds the job's.
  Duration surplus{};
  Duration data_wait{};
  TimeByCause tare{};
  const Reading* latest = nullptr;  // Until the next Add.
};

struct MergedPrefix {
  PrefixTotals totals;
  std::vector<Share> shares;  // Of the ranks that have the prefix, lowest first.
  Duration unmatched{};       // The most tare of any one rank whose steps are not known.
};

class PrefixMerger {
 public:
  explicit PrefixMerger(std::string name) : name_(std::move(name)) {}

  const std::string& name() const { return name_; }
  Waits& waits() { return waits_; }

  // `steps_before` is how many of the job's steps are known to precede the rank's process.
  void Add(int rank, const PrefixTotals& totals, std::int64_t steps_before, bool finished,
           std::int64_t round);
  void Add(int rank, const TareEvent& event);
  void Restart(int rank);

  MergedPrefix Merge(std::span<const Member> members);

 private:
  struct Track {
    // Where its steps or work changed, from the last one that is merged.
    std::vector<Reading> marks = {Reading()};
    Reading latest;
    Reading earlier_processes;
    // The tare that came as events, and that which should have.
    Duration matched{};
    Duration ended_tare{};
  };

  bool Reached(const Reading& mark, std::span<const Member> members) const;

  std::string name_;
  std::map<int, Track> tracks_;
  std::map<std::string, std::int64_t> compiles_;
  Waits waits_;
};

}  // namespace steptare::internal
