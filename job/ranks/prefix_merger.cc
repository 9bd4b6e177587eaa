#include "job/ranks/prefix_merger.h"

#include <algorithm>
#include <cmath>

#include "account/snapshot/fields.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxWaitingMarks = 32;

Cause CauseOf(const TareEvent& event) {
  if (!event.category) return Cause::kNested;
  if (event.category == Category::kCompile) return Cause::kCompile;
  return event.category == Category::kCheckpoint ? Cause::kCheckpoint : Cause::kPrepare;
}

// Where a rank stood at the lead's reading. Ranks report at different steps, so between two of its
// marks each step is taken to have had the same work. Drops the marks that are needed no more.
Reading AlignedWith(const Reading& lead, std::vector<Reading>& marks) {
  const auto precedes = [&](const Reading& mark) {
    return lead.finished || mark.steps < lead.steps || mark.first_round < lead.last_round;
  };
  marks.erase(marks.begin(), std::find_if_not(marks.begin() + 1, marks.end(), precedes) - 1);
  Reading aligned = marks.front();
  if (marks.size() == 1) return aligned;
  const Reading& next = marks[1];
  if (next.steps <= lead.steps) return next;
  if (aligned.steps >= lead.steps) return aligned;
  const auto done = static_cast<double>(lead.steps - aligned.steps);
  const auto of = static_cast<double>(next.steps - aligned.steps);
  for (WorkKind kind : kWorkKinds) {
    aligned.work[kind] += std::floor((next.work[kind] - aligned.work[kind]) * done / of);
  }
  for (const auto& [unit, amount] : next.units) {
    aligned.units[unit] += std::floor((amount - aligned.units[unit]) * done / of);
  }
  for (Category category : kCategories) {
    aligned.time[category] +=
        std::chrono::round<Duration>((next.time[category] - aligned.time[category]) * done / of);
  }
  return aligned;
}

// Net time as of `mark`, less the waiting in it; tare as of `latest`, so that it shows live.
void FillTime(const Reading& mark, const Reading& latest, const Waited& waited,
              PrefixTotals& totals) {
  for (Category category : kCategories) {
    totals.time[category] = (IsTare(category) ? latest : mark).time[category];
    totals.gross += totals.time[category];
  }
  totals.gross += latest.Nested();
  const auto take = [&](Duration amount, std::initializer_list<Category> from) {
    for (Category category : from) {
      const Duration taken = std::min(amount, totals.time[category]);
      totals.time[category] -= taken;
      amount -= taken;
    }
  };
  take(waited.outside_steps, {Category::kOther, Category::kDataWait, Category::kStep});
  take(Total(waited.time) - waited.outside_steps,
       {Category::kStep, Category::kOther, Category::kDataWait});
  for (Cause cause : kCauses) {
    if (cause != Cause::kNested) totals.time[CategoryOf(cause)] += waited.time[cause];
  }
  // That waiting was in a collective, if the parts show any.
  totals.parts = mark.parts;
  Duration excess = mark.time[Category::kStep] - totals.time[Category::kStep];
  const auto take_part = [&](const std::string& name) {
    if (!totals.parts.contains(name)) return;
    const Duration taken = std::clamp(excess, Duration{}, totals.parts[name]);
    totals.parts[name] -= taken;
    excess -= taken;
  };
  take_part("communication");
  if (!totals.parts.empty()) excess = -totals.Parts().at(std::string(kRestPart));
  take_part("backward");
  for (const auto& [name, time] : mark.parts) take_part(name);
}

}  // namespace

void PrefixMerger::Add(int rank, const PrefixTotals& totals, std::int64_t steps_before,
                       bool finished, std::int64_t round) {
  Track& track = tracks_[rank];
  track.earlier_processes.steps = std::max(track.earlier_processes.steps, steps_before);
  Reading reading = track.earlier_processes;
  Combine<PrefixTotals>(reading, totals, [](auto& sum, auto more) { sum += more; });
  // Many readings are kept, and none needs these.
  reading.compiles.clear();
  reading.step_times.clear();
  reading.finished = finished;
  reading.first_round = reading.last_round = round;
  // Tare that is still open has no event yet, but no piece of it outlasts a step.
  if (reading.steps > track.latest.steps) track.ended_tare = Total(track.latest.Tare());
  if (finished) track.ended_tare = Total(reading.Tare());
  // A rank does not send them with each report.
  const PrefixTotals& sampled = totals.stacks.empty() ? track.latest : totals;
  std::pair stacks(sampled.stacks, sampled.stack_steps);
  reading.stacks.clear();
  track.latest = reading;
  std::tie(track.latest.stacks, track.latest.stack_steps) = std::move(stacks);
  for (const auto& [backend, count] : totals.compiles) {
    compiles_[backend] = std::max(compiles_[backend], count);
  }

  // Net time that grows while steps and work stand still may be a wait whose cause is not yet
  // known, so it is merged with the next step.
  Reading& last = track.marks.back();
  const bool has_rate = reading.steps > 0 || reading.HasWork();
  if (has_rate && !finished && reading.steps == last.steps && reading.work == last.work &&
      reading.units == last.units) {
    last.last_round = round;
    return;
  }
  if (track.marks.size() == kMaxWaitingMarks)
    track.marks.erase(track.marks.begin() + kMaxWaitingMarks / 2);
  track.marks.push_back(reading);
}

void PrefixMerger::Add(int rank, const TareEvent& event) {
  Track& track = tracks_[rank];
  const std::int64_t step = track.earlier_processes.steps + event.step;
  // `none` has no steps to match, and no rate to correct.
  if (name_ == kNoPrefix || event.duration <= Duration::zero()) return;
  if (waits_.Add(rank, step, CauseOf(event), event.duration)) track.matched += event.duration;
}

void PrefixMerger::Restart(int rank) {
  const auto found = tracks_.find(rank);
  if (found != tracks_.end()) found->second.earlier_processes = found->second.latest;
}

// Whether all tare is known that the lead can have waited for by `mark`.
bool PrefixMerger::Reached(const Reading& mark, std::span<const Member> members) const {
  auto track = tracks_.begin();
  const int lead = track->first;
  for (int rank = 0; rank < std::ssize(members); ++rank) {
    const Track* own = track != tracks_.end() && track->first == rank ? &track++->second : nullptr;
    if (rank == lead || !members[rank].awaited) continue;
    if (mark.finished) return false;
    if (own != nullptr && mark.steps > 0 && own->latest.steps >= mark.steps) continue;
    // A rank that has fewer steps, or none, has no part in the rest if it says so after the mark.
    if (members[rank].last_round < mark.first_round + 2) return false;
  }
  return true;
}

MergedPrefix PrefixMerger::Merge(std::span<const Member> members) {
  MergedPrefix merged{.totals = {.name = name_, .compiles = compiles_}};
  auto& [lead_rank, lead] = *tracks_.begin();
  auto reached = lead.marks.end() - 1;
  while (reached != lead.marks.begin() && !Reached(*reached, members)) --reached;
  lead.marks.erase(lead.marks.begin(), reached);
  const Reading& mark = lead.marks.front();

  // Tare after the last step belongs to one that never ends, as does all in a phase without steps.
  const bool no_step_follows = mark.finished || (mark.steps == 0 && mark.HasWork());
  waits_.CountThrough(mark.steps + (no_step_follows ? 1 : 0));
  const Waited waited = waits_.Of(lead_rank, mark);
  FillTime(mark, lead.latest, waited, merged.totals);
  merged.totals.steps = mark.steps;

  std::map<int, WorkTotals> by_replica;
  std::map<int, AmountByName> units_by_replica;
  merged.shares.reserve(tracks_.size());
  for (auto& [rank, track] : tracks_) {
    Combine<PrefixTotals>(
        merged.totals, track.latest, [](auto& sum, auto own) { sum += own; }, kMeanOfRanks);
    const bool is_lead = rank == lead_rank;
    const Reading aligned = is_lead ? mark : AlignedWith(mark, track.marks);
    // The ranks of a replica report the same batch; some, such as later pipeline stages, none.
    WorkTotals& work = by_replica[members[rank].replica];
    for (WorkKind kind : kWorkKinds) {
      work[kind] = kind == WorkKind::kFlops ? work[kind] + aligned.work[kind]
                                            : std::max(work[kind], aligned.work[kind]);
    }
    for (const auto& [unit, amount] : aligned.units) {
      double& most = units_by_replica[members[rank].replica][unit];
      most = std::max(most, amount);
    }
    merged.totals.joules += track.latest.joules;
    Combine<PrefixTotals>(
        merged.totals, track.latest, [](auto& most, auto own) { most = std::max(most, own); },
        kMostOfRanks);
    if (track.latest.eager_steps > merged.totals.eager_steps)
      CopyFields<PrefixTotals>(track.latest, merged.totals, kOfMostEager);
    Share& share = merged.shares.emplace_back(Share{
        .rank = rank,
        .lost = is_lead ? waited.time : waits_.Of(rank, track.latest).time,
        .data_wait = aligned.Starved(),
        .tare = track.latest.Tare(),
        .latest = &track.latest,
    });
    share.surplus = std::max(aligned.Net() - Total(share.lost) - merged.totals.Net(), Duration{});
    if (name_ != kNoPrefix)
      merged.unmatched = std::max(merged.unmatched, track.ended_tare - track.matched);
  }
  const auto divide = [&](auto& sum, auto /*same*/) { sum /= std::ssize(tracks_); };
  Combine(merged.totals, merged.totals, divide, kMeanOfRanks);
  for (const auto& [replica, work] : by_replica) {
    for (WorkKind kind : kWorkKinds) merged.totals.work[kind] += work[kind];
  }
  for (const auto& [replica, units] : units_by_replica) {
    for (const auto& [unit, amount] : units) merged.totals.units[unit] += amount;
  }
  return merged;
}

}  // namespace steptare::internal
