// What an observer reports of a loop that states nothing. Plain values; times are undecided net
// time, so no tare is in them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "account/ledger/ledger.h"
#include "steptare/device.h"
#include "trainer/inference/rows.h"

namespace steptare::internal {

// The work in a batch, some of which may still be on a device.
struct Load {
  Amounts amounts{};
  std::vector<std::pair<WorkKind, std::shared_ptr<LateValue>>> late;

  double& operator[](WorkKind kind) { return amounts[static_cast<std::size_t>(kind)]; }
  double samples() const { return amounts[0]; }
  double tokens() const { return amounts[1]; }
  double length() const { return tokens() / std::max(samples(), 1.0); }
  bool Has(WorkKind kind) const;
  // Adds the samples of `more`, or its other kinds, or both.
  void Add(const Load& more, bool samples = true, bool others = true);
};

// A model that generates text gets one token more than before, or with a cache only the new one.
inline bool IsNextToken(double length_before, double length) {
  return length_before > 0 && (length == length_before + 1 || (length == 1 && length_before > 1));
}

// A call of an outermost module or compiled function.
struct ModelCall {
  enum Trait : unsigned {
    kTrained = 1,  // Some of the model's parameters are being trained.
    kEvalMode = 2,
    kGradients = 4,       // They are on as it begins; once it has returned, it recorded some.
    kDerived = 8,         // Its input is what a model made.
    kAxisGuessed = 16,    // Its samples may lie along another axis.
    kTokensGuessed = 32,  // Its integers may be no tokens.
    kScores = 64,         // It gives only scalars, such as a loss.
  };
  bool Is(unsigned all) const { return (traits & all) == all; }

  std::int64_t model = 0;
  std::int64_t input = 0;  // Equal for calls that get the very same batch; zero if unknown.
  unsigned traits = 0;
  Load load;
  double other_axis = 0;  // The size that would be its samples if the axis is guessed wrongly.
  std::int64_t site = 0;  // Equal for calls from the same place in the program.
  Rows rows;

  std::int64_t number = 0;
  Time began = 0;
};

// One pass over a loader.
struct Pass {
  enum Trait : unsigned { kShuffled = 1, kGradientsOff = 2 };
  enum class Role { kUnknown, kTrains, kEvaluates, kNoModel };
  struct Batch {
    Load load;
    Time at = 0;
    std::int64_t event = 0;
  };

  std::int64_t id = 0;
  std::int64_t loader = 0;
  unsigned traits = 0;

  Role role = Role::kUnknown;
  bool ended = false;
  bool dropped = false;  // Before its end.
  Time ended_at = 0;
  std::int64_t fetches = 0;
  std::int64_t last_fetch = 0;  // Its event.
  std::int64_t last_use = 0;    // The event of the last call before that: zipped loaders share it.
  std::int64_t last_claim = 0;
  Time wait = 0;  // Not given to a prefix yet.
  std::deque<Batch> unclaimed;
};

struct Update {
  std::int64_t optimizer = 0;
  int optimizers = 1;  // That exist: once each has updated, the step is whole.
  // It was not seen but noticed afterwards, and was still at work `ago` before that.
  bool noticed = false;
  std::optional<Duration> ago;
  bool guessed = false;
  std::int64_t count = 1;  // One compiled call may hold many.
};

}  // namespace steptare::internal
