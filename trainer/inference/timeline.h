// The ledger's side of an inferred loop. The ledger holds net time as undecided; this counts it,
// and gives it to a prefix or to none once it is known whose it was.
//
// Threads that train at once each have a timeline of the same time, which is booked once: to
// training if any of them was training.
#pragma once

#include <set>
#include <vector>

#include "trainer/inference/observed.h"
#include "trainer/run_core.h"

namespace steptare::internal {

struct StepTimes {
  Time step = 0;
  Time wait = 0;

  Time total() const { return step + wait; }
  void operator+=(StepTimes more) { step += more.step, wait += more.wait; }
};

class Timeline {
 public:
  // What the timelines of a run have in common.
  struct Pool {
    Time undecided = 0;  // As the ledger has it.
    Time elapsed = 0;    // All that ever was undecided.
    std::vector<const Timeline*> timelines;
    int train = 0;
    int eval = 0;
    int loop = 0;
    std::set<int> stating_steps;
  };

  Timeline(RunCore& core, Pool& pool);

  // The undecided time since the last call.
  Time Tick();
  // The part up to `until` that has not been taken yet.
  Time Take(Time until);
  void Give(int prefix, StepTimes times, bool in_next_step);
  // False if another thread was training meanwhile, and has some of it.
  bool GiveAside(int prefix, StepTimes times, bool in_next_step);
  void GiveUp(Time time);
  // A whole step, of which Tick has given `so_far` and the rest is not given at all. Returns its
  // time.
  Time BookUnseenStep(StepTimes so_far, const Amounts& work);
  void Prepare(Time time);
  // Its thread is taken to be training for so much longer.
  void Claim(Time time) { claims_until_ = pool_.elapsed + time; }
  bool HasCompany() const;
  Time Fence();
  void MarkDevice(bool in_body);
  void Suppose(int prefix);
  // What other prefixes were given since the last call was nested in training, or not.
  void Nest(int from, bool nested);

  int TrainingPrefix();
  int AsidePrefix(Pass::Role role);
  // Whether the program marks the steps of that prefix itself.
  bool StatesSteps(int prefix);
  void NoteStatedSteps(int prefix) { pool_.stating_steps.insert(prefix); }

  Time decided() const { return decided_; }
  // Zero until it has been used.
  int train() const { return pool_.train; }
  int loop() const { return pool_.loop; }

 private:
  int Prefix(std::string_view name, int& known);
  Time Owed() const { return pool_.elapsed - given_; }
  // The undecided time that no other thread's training will want.
  Time Free() const;
  void Decide(int prefix, StepTimes times, bool in_next_step);

  RunCore& core_;
  Account& account_;
  Pool& pool_;
  // All on the scale of Pool::elapsed.
  Time seen_ = 0;
  Time given_ = 0;
  Time claims_until_ = -1;
  // Roughly, its latest stretch of training.
  Time trained_from_ = 0;
  Time trained_until_ = 0;
  Time decided_ = 0;
  bool in_body_ = false;
};

}  // namespace steptare::internal
