#include "trainer/inference/timeline.h"

#include <algorithm>
#include <utility>

namespace steptare::internal {

Time Timeline::Tick() {
  const Time before = held_;
  Book([&](Ledger& ledger, PieceSink&) { held_ = ledger.ReadUndecided(); });
  return std::max<Time>(held_ - before, 0);
}

Time Timeline::Take(Time until) {
  const Time taken = std::max<Time>(until - decided_, 0);
  decided_ += taken;
  return taken;
}

void Timeline::Give(int prefix, StepTimes times, bool in_next_step) {
  if (times.step + times.wait == 0) return;
  Book([&](Ledger& ledger, PieceSink&) {
    ledger.Decide(prefix, Category::kDataWait, times.wait, in_next_step);
    ledger.Decide(prefix, Category::kStep, times.step, in_next_step);
  });
  held_ -= times.step + times.wait;
}

void Timeline::GiveUp(Time time) {
  if (time == 0) return;
  Book([&](Ledger& ledger, PieceSink&) {
    ledger.Decide(ledger.StatedPrefix(), Category::kOther, time, /*in_next_step=*/false);
  });
  held_ -= time;
}

// How long the device still worked on what was queued.
Time Timeline::Fence() {
  if (!core_.device || !core_.device->InUse()) return 0;
  core_.Fence();
  return Tick();
}

void Timeline::MarkDevice(bool in_body) {
  if (!core_.device || account_.InStep() || std::exchange(in_body_, in_body) == in_body) return;
  if (in_body) return core_.device->BeginBody();
  core_.device->EndBody();
  core_.late_values.Collect(/*wait=*/false);
}

void Timeline::Suppose(int prefix) {
  if (account_.prefix() == prefix) return;
  Book([&](Ledger& ledger, PieceSink& sink) { ledger.Suppose(prefix, sink); });
}

int Timeline::Prefix(std::string_view name, int& known) {
  if (known == 0) known = account_.PrefixIndex(name);
  return known;
}

int Timeline::TrainingPrefix() {
  const auto stated = static_cast<int>(account_.ledger().StatedPrefix());
  return stated != 0 ? stated : Prefix(account_.options().global_step_prefix, train_);
}

// Only inside a phase of training is there more to tell than the program has said.
int Timeline::AsidePrefix(Pass::Role role) {
  const auto stated = static_cast<int>(account_.ledger().StatedPrefix());
  if (stated != 0 && (account_.InStep() || !account_.ledger().AdvancesGlobalStep(stated)))
    return stated;
  return role == Pass::Role::kNoModel ? Prefix("loop", loop_) : Prefix("eval", eval_);
}

bool Timeline::StatesSteps(int prefix) {
  if (account_.InStep()) stating_steps_.insert(account_.prefix());
  return stating_steps_.contains(prefix);
}

}  // namespace steptare::internal
