// What a prefix remembers of single steps: how long they took, the slowest, the first, and the
// trend. Made of cells, as the ledger that holds it is.
#pragma once

#include <array>
#include <functional>

#include "account/ledger/cell.h"
#include "account/ledger/parts.h"
#include "account/snapshot/step_times.h"
#include "steptare/snapshot.h"

namespace steptare::internal {

using PartTimes = std::array<Int, kMaxParts>;
using PartName = std::function<const std::string&(int part)>;

class StepHistory {
 public:
  struct Step {
    Int number;
    Int end;
    Int net;
    Int wait;
    PartTimes parts;
  };

  void Add(const Step& step);
  // Add for a step of at most Unremarkable(), and one of the next StepsToSkip.
  void Count(std::int64_t net) { times_[StepTimeBucket(net)] += 1; }
  std::int64_t Unremarkable() const {
    return std::min<std::int64_t>(slowest_.back().net, kLongestStepTime);
  }
  std::int64_t StepsToSkip(std::int64_t steps) const {
    return steps < kLeadingSteps ? 0 : NextMark() - steps - 1;
  }

  std::int64_t NextMark() const { return (mark_count_ + 1) << doublings_; }
  void Mark(std::int64_t time, double work);

  // `to.steps` is there already.
  void Fill(PrefixTotals& to, const PartName& name) const;

 private:
  // Findings price these by themselves, so their share of the warm-up is kept apart.
  static constexpr std::array kApart = {kGc, kCommunication, kOptimizer};
  using Leading = std::array<Int, kLeadingSteps>;
  struct TrendCells {
    Int time;
    Cell<double> work;
  };

  void FillWarmUp(PrefixTotals& to) const;

  std::array<Step, kSlowestSteps> slowest_;
  Leading leading_;
  Leading leading_wait_;
  std::array<Leading, kApart.size()> leading_parts_;
  Int mark_count_;
  Int doublings_;
  std::array<TrendCells, kMaxTrendMarks> marks_;
  std::array<Int, kStepTimeBuckets> times_;
};

}  // namespace steptare::internal
