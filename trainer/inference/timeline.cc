#include "trainer/inference/timeline.h"

#include <algorithm>
#include <utility>

namespace steptare::internal {
namespace {

StepTimes AtMost(StepTimes times, Time most) {
  const Time all = times.total();
  if (all <= most) return times;
  const auto wait = static_cast<Time>(static_cast<double>(times.wait) / static_cast<double>(all) *
                                      static_cast<double>(most));
  return {most - wait, wait};
}

}  // namespace

Timeline::Timeline(RunCore& core, Pool& pool) : core_(core), account_(*core.account), pool_(pool) {
  if (!pool.timelines.empty()) Tick();
  seen_ = given_ = pool.elapsed;
  pool.timelines.push_back(this);
}

Time Timeline::Tick() {
  const Time before = pool_.undecided;
  account_.Infer([&](Ledger& ledger, PieceSink&) { pool_.undecided = ledger.ReadUndecided(); });
  pool_.elapsed += std::max<Time>(pool_.undecided - before, 0);
  return pool_.elapsed - std::exchange(seen_, pool_.elapsed);
}

Time Timeline::Take(Time until) {
  const Time taken = std::max<Time>(until - decided_, 0);
  decided_ += taken;
  return taken;
}

bool Timeline::HasCompany() const {
  return std::ranges::any_of(pool_.timelines, [&](const Timeline* other) {
    return other != this && other->claims_until_ >= pool_.elapsed;
  });
}

Time Timeline::Free() const {
  Time wanted = 0;
  for (const Timeline* other : pool_.timelines) {
    if (other != this && other->claims_until_ >= pool_.elapsed)
      wanted = std::max(wanted, other->Owed());
  }
  return std::max<Time>(pool_.undecided - wanted, 0);
}

void Timeline::Decide(int prefix, StepTimes times, bool in_next_step) {
  if (times.total() == 0) return;
  account_.Infer([&](Ledger& ledger, PieceSink&) {
    ledger.Decide(prefix, Category::kDataWait, times.wait, in_next_step);
    ledger.Decide(prefix, Category::kStep, times.step, in_next_step);
  });
  pool_.undecided -= times.total();
}

void Timeline::Give(int prefix, StepTimes times, bool in_next_step) {
  const Time all = times.total();
  if (all == 0) return;
  given_ += all;
  const Time from = pool_.elapsed - all;
  trained_from_ = from - trained_until_ > all ? from : std::min(trained_from_, from);
  trained_until_ = pool_.elapsed;
  Time booked = 0;
  for (const Timeline* other : pool_.timelines) {
    if (other != this)
      booked = std::max(booked, other->trained_until_ - std::max(from, other->trained_from_));
  }
  Decide(prefix, AtMost(times, std::min(all - booked, pool_.undecided)), in_next_step);
}

bool Timeline::GiveAside(int prefix, StepTimes times, bool in_next_step) {
  given_ += times.total();
  const bool is_whole = !HasCompany() || Free() >= times.total();
  Decide(prefix, AtMost(times, Free()), in_next_step);
  return is_whole;
}

void Timeline::GiveUp(Time time) {
  given_ += time;
  // What this thread has yet to decide may have been booked by another in part.
  if (pool_.timelines.size() > 1) time = std::min(time, pool_.undecided - Owed());
  time = std::min(time, Free());
  if (time <= 0) return;
  account_.Infer([&](Ledger& ledger, PieceSink&) {
    ledger.Decide(ledger.StatedPrefix(), Category::kOther, time, /*in_next_step=*/false);
  });
  pool_.undecided -= time;
}

Time Timeline::BookUnseenStep(StepTimes so_far, const Amounts& work) {
  account_.Infer([&](Ledger& ledger, PieceSink&) {
    const Time rest = std::max<Time>(ledger.ReadUndecided() - pool_.undecided, 0);
    so_far.step += rest;
    seen_ = pool_.elapsed += rest;
    const std::int64_t prefix = ledger.prefix();
    if (so_far.wait > 0) ledger.Decide(prefix, Category::kDataWait, so_far.wait, true);
    ledger.Decide(prefix, Category::kStep, so_far.step, /*in_next_step=*/true);
    ledger.AddTo(ledger.CountStep(prefix), work);
    pool_.undecided = ledger.ReadUndecided();
  });
  given_ += so_far.total();
  trained_until_ = pool_.elapsed;
  claims_until_ = pool_.elapsed + 2 * so_far.total();
  return so_far.total();
}

void Timeline::Prepare(Time time) {
  given_ += time;
  time = std::min(time, Free());
  const int prefix = TrainingPrefix();
  account_.Infer([&](Ledger& ledger, PieceSink& sink) {
    ledger.DecideTare(prefix, Category::kPrepare, time, sink);
  });
  pool_.undecided -= time;
}

void Timeline::Nest(int from, bool nested) {
  const int prefix = TrainingPrefix();
  account_.Infer(
      [&](Ledger& ledger, PieceSink& sink) { ledger.Resume(prefix, from, nested, sink); });
}

// How long the device still worked on what was queued.
Time Timeline::Fence() {
  if (!core_.device || !core_.device->InUse()) return 0;
  core_.Fence();
  return Tick();
}

void Timeline::MarkDevice(bool in_body) {
  if (in_body_ == in_body || !core_.device || account_.InStep()) return;
  in_body_ = in_body;
  if (in_body) return core_.device->BeginBody();
  core_.device->EndBody();
  core_.late_values.Collect(/*wait=*/false);
}

void Timeline::Suppose(int prefix) {
  if (account_.prefix() == prefix) return;
  account_.Infer([&](Ledger& ledger, PieceSink& sink) { ledger.Suppose(prefix, sink); });
}

int Timeline::Prefix(std::string_view name, int& known) {
  if (known == 0) known = account_.PrefixIndex(name);
  return known;
}

int Timeline::TrainingPrefix() {
  const auto stated = static_cast<int>(account_.ledger().StatedPrefix());
  return stated != 0 ? stated : Prefix(account_.options().global_step_prefix, pool_.train);
}

// Only inside a phase of training is there more to tell than the program has said.
int Timeline::AsidePrefix(Pass::Role role) {
  const auto stated = static_cast<int>(account_.ledger().StatedPrefix());
  if (stated != 0 && (account_.InStep() || !account_.ledger().AdvancesGlobalStep(stated)))
    return stated;
  return role == Pass::Role::kNoModel ? Prefix("loop", pool_.loop) : Prefix("eval", pool_.eval);
}

bool Timeline::StatesSteps(int prefix) {
  if (account_.InStep()) NoteStatedSteps(account_.prefix());
  return pool_.stating_steps.contains(prefix);
}

}  // namespace steptare::internal
