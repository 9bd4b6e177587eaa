#include "job/ranks/world_merger.h"

#include <algorithm>
#include <stdexcept>

#include "account/snapshot/cost.h"
#include "account/snapshot/fields.h"
#include "base/text/format.h"
#include "base/text/text.h"
#include "job/endings.h"
#include "job/ranks/lagging.h"
#include "job/ranks/outcomes.h"
#include "job/whole_job.h"

namespace steptare {
namespace {

using internal::MergedPrefix;
using internal::PrefixMerger;
using internal::Share;

constexpr int kMaxWorldSize = 1 << 20;
// Ranks need not name their prefixes alike; those beyond this many are left out.
constexpr std::size_t kMaxPrefixes = 64;
// How many pairs of a rank and a step with tare are remembered, for ranks that report late.
constexpr std::size_t kMaxEntries = 1 << 18;

// A rank also waits for what no step of its own can be matched with: a phase that it does not run,
// and tare outside every phase. That counts as far as the rank's net time exceeds the job's.
void AddLostTime(const std::vector<MergedPrefix>& prefixes, WorldView& view) {
  struct Elsewhere {
    Duration surplus{};
    Duration in_own_phases{};
    TimeByCause cause{};
  };
  std::vector<Elsewhere> elsewhere(view.ranks.size());
  Duration in_phases{};
  for (const MergedPrefix& prefix : prefixes) {
    const bool is_phase = prefix.totals.name != kNoPrefix;
    const Duration time = is_phase ? prefix.totals.gross - prefix.totals.Nested() : Duration{};
    in_phases += time;
    TimeByCause largest{};
    for (const Share& share : prefix.shares) {
      for (Cause cause : kCauses) largest[cause] = std::max(largest[cause], share.tare[cause]);
    }
    for (const Share& share : prefix.shares) {
      Elsewhere& of_rank = elsewhere[share.rank];
      of_rank.surplus += share.surplus;
      of_rank.in_own_phases += time;
      for (Cause cause : kCauses) {
        view.ranks[share.rank].lost[cause] += share.lost[cause];
        if (!is_phase) of_rank.cause[cause] = largest[cause] - share.tare[cause];
      }
    }
  }
  for (std::size_t rank = 0; rank < view.ranks.size(); ++rank) {
    auto& [surplus, in_own_phases, causes] = elsewhere[rank];
    TimeByCause& lost = view.ranks[rank].lost;
    causes[Cause::kNested] = std::max(in_phases - in_own_phases - lost[Cause::kNested], Duration{});
    const TimeByCause more = internal::Apportion(std::min(surplus, Total(causes)), causes);
    for (Cause cause : kCauses) lost[cause] += more[cause];
  }
}

}  // namespace

void WorldMerger::Add(const Snapshot& snapshot, std::span<const TareEvent> events) {
  Admit(snapshot.identity);
  const int rank = snapshot.identity.rank;
  Peer& peer = peers_[rank];
  if (peer.restarts == 0) peer.first_step = snapshot.first_step;
  peer.heard = true;
  peer.given_up = false;
  peer.finished = snapshot.finished;
  peer.told = internal::RankOfProcess(snapshot);
  for (const Event& event : snapshot.events) {
    if (snapshot.stalled && event.kind == internal::kStallEvent) peer.told.stacks = event.text;
  }
  if (snapshot.finished && snapshot.outcome == Outcome::kRunning)
    peer.told.outcome = Outcome::kFinished;
  peer.peak_flops_per_second = snapshot.peak_flops_per_second;
  peer.recompile_limit_reached = snapshot.recompile_limit_reached;
  peer.errors = snapshot.errors;
  peer.card_joules = snapshot.card_joules;
  internal::AddHeld(held_, snapshot.held);
  const std::int64_t replica = snapshot.found_replica.value_or(snapshot.identity.replica);
  members_[rank] = {.replica = static_cast<int>(replica), .last_round = round_};
  if (!lowest_ || rank <= lowest_->identity.rank) {
    lowest_ = snapshot;
    lowest_->world = nullptr;
  }
  peer.doubts.clear();
  for (const PrefixTotals& totals : snapshot.prefixes) {
    if (!totals.doubts.empty()) peer.doubts[totals.name] = totals.doubts;
    PrefixMerger* prefix = Prefix(totals.name);
    if (prefix == nullptr) continue;
    const bool is_global = totals.name == snapshot.global_step_prefix;
    prefix->Add(rank, totals, is_global ? snapshot.first_step - peer.first_step : 0,
                snapshot.finished, round_);
  }
  for (const TareEvent& event : events) {
    if (PrefixMerger* prefix = Prefix(event.prefix)) prefix->Add(rank, event);
  }
}

void WorldMerger::Restart(int rank) {
  if (!Knows(rank) || !peers_[rank].heard) return;
  ++peers_[rank].restarts;
  for (PrefixMerger& prefix : prefixes_) prefix.Restart(rank);
}

void WorldMerger::GiveUpOn(int rank) {
  if (Knows(rank)) peers_[rank].given_up = true;
}

WorldView WorldMerger::FinalView(std::span<const int> still_running) {
  ended_ = true;
  for (Peer& peer : peers_) peer.given_up = true;
  for (int rank : still_running) {
    if (Knows(rank)) peers_[rank].given_up = false;
  }
  return View();
}

WorldView WorldMerger::View() {
  WorldView view;
  if (!lowest_) return view;
  for (std::size_t rank = 0; rank < peers_.size(); ++rank) {
    const Peer& peer = peers_[rank];
    members_[rank].awaited = !ended_ && !peer.finished && !peer.given_up;
    RankView& own = view.ranks.emplace_back(peer.told);
    own.state = peer.State();
    own.restarts = peer.restarts;
    own.compiling = own.compiling && !peer.given_up;
    if (own.state == RankState::kDead) own.outcome = Outcome::kKilled;
  }
  std::vector<MergedPrefix> merged;
  merged.reserve(prefixes_.size());
  for (PrefixMerger& prefix : prefixes_) {
    merged.push_back(prefix.Merge(members_));
    view.unmatched_tare = std::max(view.unmatched_tare, merged.back().unmatched);
  }
  view.job = JobOf(merged);
  view.job.finished =
      lowest_->finished && std::ranges::none_of(members_, &internal::Member::awaited);
  view.job.compiling = std::ranges::any_of(view.ranks, &RankView::compiling);
  AddLostTime(merged, view);
  internal::FindLagging(merged, view);
  internal::JoinOutcomes(view);
  RaiseCounters(view);
  Forget();
  ++round_;
  return view;
}

void WorldMerger::Admit(const Identity& identity) {
  const auto describe = [](const Identity& of) {
    return Format("rank {} of {} in run '{}'", of.rank, of.world_size, Printable(of.run));
  };
  if (identity.rank < 0 || identity.rank >= identity.world_size ||
      identity.world_size > kMaxWorldSize) {
    throw std::invalid_argument(
        Format("there is no {}: a rank must be from 0 to the world size less one, and the world "
               "size at most {}",
               describe(identity), kMaxWorldSize));
  }
  if (lowest_ && (identity.run != lowest_->identity.run ||
                  identity.world_size != lowest_->identity.world_size)) {
    throw std::invalid_argument(
        Format("{} cannot be merged with {}: all ranks need the same run name and world size",
               describe(identity), describe(lowest_->identity)));
  }
  peers_.resize(identity.world_size);
  members_.resize(identity.world_size);
}

PrefixMerger* WorldMerger::Prefix(const std::string& name) {
  const auto found = std::ranges::find(prefixes_, name, &PrefixMerger::name);
  if (found != prefixes_.end()) return &*found;
  return prefixes_.size() < kMaxPrefixes ? &prefixes_.emplace_back(name) : nullptr;
}

Snapshot WorldMerger::JobOf(const std::vector<MergedPrefix>& merged) const {
  Snapshot job = *lowest_;
  job.identity = {.run = job.identity.run};
  job.found_replica.reset();
  job.prefixes.clear();
  for (const MergedPrefix& prefix : merged) {
    PrefixTotals& totals = job.prefixes.emplace_back(prefix.totals);
    const PrefixTotals* own = lowest_->Find(totals.name);
    if (own == nullptr) continue;
    internal::CopyFields(*own, totals, internal::kLocal);
    internal::CopyFields(*own, totals, internal::kEstimate);
    job.pending += std::max(own->Net() - totals.Net() - Total(prefix.shares[0].lost), Duration{});
  }
  job.errors = {};
  job.held = held_;
  std::vector<const AmountByName*> cards;
  cards.reserve(peers_.size());
  for (const Peer& peer : peers_) cards.push_back(&peer.card_joules);
  internal::CountEachCardOnce(cards, job);
  job.peak_flops_per_second = 0;
  for (const Peer& peer : peers_) {
    if (!peer.heard) continue;
    for (PrefixTotals& totals : job.prefixes) {
      const auto found = peer.doubts.find(totals.name);
      if (found != peer.doubts.end())
        totals.doubts.insert(found->second.begin(), found->second.end());
    }
    for (std::size_t i = 0; i < job.errors.size(); ++i) job.errors.at(i) += peer.errors.at(i);
    job.recompile_limit_reached = job.recompile_limit_reached || peer.recompile_limit_reached;
    if (!peer.peak_flops_per_second) job.peak_flops_per_second.reset();
    if (job.peak_flops_per_second) *job.peak_flops_per_second += *peer.peak_flops_per_second;
  }
  return job;
}

void WorldMerger::RaiseCounters(WorldView& view) {
  counters_.resize(view.job.prefixes.size());
  for (std::size_t i = 0; i < counters_.size(); ++i) {
    counters_[i].name = view.job.prefixes[i].name;
    internal::Combine(counters_[i], view.job.prefixes[i],
                      [](auto& most, auto now) { most = std::max(most, now); });
  }
  for (Cause cause : kCauses) {
    // Over all ranks, so that the mean does not fall when a late one joins.
    std::chrono::duration<long double, std::nano> sum{};
    for (const RankView& rank : view.ranks) sum += rank.lost[cause];
    mean_lost_[cause] =
        std::max(mean_lost_[cause], std::chrono::round<Duration>(sum / view.ranks.size()));
  }
  view.counters = counters_;
  view.mean_lost = mean_lost_;
}

void WorldMerger::Forget() {
  std::size_t entries = 0;
  for (PrefixMerger& prefix : prefixes_) entries += prefix.waits().entries();
  if (entries <= kMaxEntries) return;
  for (PrefixMerger& prefix : prefixes_) {
    prefix.waits().Shrink(prefix.waits().entries() * kMaxEntries / entries);
  }
}

}  // namespace steptare
