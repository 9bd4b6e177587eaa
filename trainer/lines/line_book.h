// Shares an account's exact seconds out among sampled stacks. It has no clock and reads no stack.
// One thread at a time.
//
// A sample knows only where the loop seemed to be. Time may be booked long after, and elsewhere: to
// a compile that was reported late, or outside a loop that turns out to have ended. So samples wait
// until their time is booked, and each slot's new seconds then go to its new samples.
#pragma once

#include <deque>

#include "account/snapshot/stack_table.h"

namespace steptare::internal {

class LineBook {
 public:
  struct Sample {
    Duration at{};       // Wall time of the run.
    double seconds = 0;  // The mean time between samples just then.
    std::size_t prefix = 0;
    TimeSlot slot;
    bool is_tare = false;
    std::string key;
  };

  // What is booked already has no samples.
  explicit LineBook(const Snapshot& start) { TakeNewSeconds(start); }

  void Add(Sample sample);
  void Share(const Snapshot& now);
  // Sets the stacks of each prefix.
  void Fill(Snapshot& notes) const;

 private:
  using Place = std::pair<std::size_t, TimeSlot>;  // With the prefix.

  std::map<Place, double> TakeNewSeconds(const Snapshot& now);
  std::vector<Sample> TakeBookedSamples(const Snapshot& now);
  void Charge(const Place& place, const Sample& sample, double seconds);
  void Shrink();

  std::deque<Sample> waiting_;
  std::map<Place, double> booked_;
  std::map<Place, double> owed_;  // Seconds that have had no sample yet.
  std::vector<StackTable> tables_;
  std::vector<std::int64_t> steps_;
};

}  // namespace steptare::internal
