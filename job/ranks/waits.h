// Who waited for whom in one prefix. In each step, a rank waits for as long as the largest tare of
// any rank exceeds its own. The merger's thread owns this.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "job/ranks/reading.h"

namespace steptare::internal {

// Splits `amount`, which is at most Total(parts), in the proportions of `parts`, exactly.
TimeByCause Apportion(Duration amount, const TimeByCause& parts);

struct Waited {
  TimeByCause time{};
  // How much of it lay outside the rank's steps, as at a barrier between two epochs.
  Duration outside_steps{};
};

class Waits {
 public:
  // Returns false for a step that has been forgotten.
  bool Add(int rank, std::int64_t step, Cause cause, Duration tare);

  // Counts the steps up to `last`, and again those of them that have had news.
  void CountThrough(std::int64_t last);

  // What `rank` waited in the counted steps. Not every loop is synchronous (evaluation seldom is),
  // so a wait counts only if `reading` shows a step of the rank, or time outside its steps, at
  // least half as long.
  Waited Of(int rank, const Reading& reading) const;

  // One for each rank's tare in each step that is remembered.
  std::size_t entries() const { return entries_; }
  // Forgets the oldest steps until at most `entries` are left.
  void Shrink(std::size_t entries);

 private:
  // Waits, by the bucket of the shortest step that could have held each.
  using BySize = std::array<TimeByCause, kStepBounds.size() + 1>;
  struct Step {
    std::map<int, TimeByCause> tare;  // By rank.
    bool counted = false;
  };

  void Count(const Step& step, int sign);

  std::map<std::int64_t, Step> steps_;
  std::vector<std::int64_t> uncounted_;
  std::int64_t forgotten_through_ = 0;
  std::size_t entries_ = 0;
  // The waits of a rank with no tare of its own, and how each other rank's differ from them. So a
  // step costs time only for the ranks that had tare in it.
  BySize common_{};
  std::unordered_map<int, BySize> differences_;
};

}  // namespace steptare::internal
