// The ledger's side of an inferred loop. The ledger holds net time as undecided; this counts it,
// and gives it to a prefix or to none once it is known whose it was.
#pragma once

#include <set>

#include "trainer/inference/observed.h"
#include "trainer/run_core.h"

namespace steptare::internal {

struct StepTimes {
  Time step = 0;
  Time wait = 0;
};

class Timeline {
 public:
  explicit Timeline(RunCore& core) : core_(core), account_(*core.account) {}

  template <typename Action>
  void Book(Action action) {
    account_.Infer(action);
  }
  // The undecided time since the last call.
  Time Tick();
  // The part up to `until` that has not been taken yet.
  Time Take(Time until);
  void Give(int prefix, StepTimes times, bool in_next_step);
  void GiveUp(Time time);
  Time Fence();
  void MarkDevice(bool in_body);
  void Suppose(int prefix);

  int TrainingPrefix();
  int AsidePrefix(Pass::Role role);
  // Whether the program marks the steps of that prefix itself.
  bool StatesSteps(int prefix);
  void NoteStatedSteps(int prefix) { stating_steps_.insert(prefix); }

  Time decided() const { return decided_; }
  // Zero until it has been used.
  int train() const { return train_; }
  int loop() const { return loop_; }

 private:
  int Prefix(std::string_view name, int& known);

  RunCore& core_;
  Account& account_;
  Time held_ = 0;  // What the ledger has as undecided.
  Time decided_ = 0;
  bool in_body_ = false;
  int train_ = 0;
  int eval_ = 0;
  int loop_ = 0;
  std::set<int> stating_steps_;
};

}  // namespace steptare::internal
