#include "job/whole_job.h"

#include <algorithm>
#include <utility>

#include "account/snapshot/cost.h"

namespace steptare::internal {
namespace {

using Processes = std::span<const Process* const>;

constexpr const char* kOneRank =
    "these are the figures of one rank, whose net time includes its waits for the other ranks' "
    "compiles "
    "and saves. To settle it, see the job's figures: on rank 0 with merge_ranks, or by `steptare "
    "report`";
constexpr const char* kLacksRanks =
    "a rank or worker has not reported all of its work. To settle it, let each end by itself, and "
    "give `steptare report` the logs of all";

UnixTime LastStep(const Process& of) { return of.start + of.job.wall - of.job.last_step_age; }
bool Trains(const Process* of) { return of->job.global_step > of->job.first_step; }

PrefixTotals SumPrefix(Processes members, const std::string& name) {
  PrefixTotals sum{.name = name};
  Duration apart{};
  Duration together{};
  UnixTime covered{};
  int count = 0;
  for (const Process* member : members) {
    const PrefixTotals* own = member->job.Find(name);
    if (own == nullptr) continue;
    count++ == 0 ? sum = *own : sum += *own;
    if (own->steps == 0) continue;
    const UnixTime end = LastStep(*member);
    apart += end - member->start;
    together += std::max(end - std::max(covered, member->start), Duration{});
    covered = std::max(covered, end);
  }
  if (count == 1) return sum;
  const double share = apart > Duration::zero() ? Seconds(together) / Seconds(apart) : 1;
  const auto scale = [&](Duration& time) { time = std::chrono::round<Duration>(time * share); };
  sum.gross = sum.Nested();
  for (Duration* time :
       {&sum.gross, &sum.steady, &sum.warmup, &sum.cpu_delay, &sum.recompile_time,
        &sum.early_recompile_time, &sum.eager_time, &sum.compiled_time, &sum.trial_time})
    scale(*time);
  for (Duration& time : sum.time) scale(time), sum.gross += time;
  for (auto& [part, time] : sum.parts) time = std::chrono::floor<Duration>(time * share);
  sum.trend.clear();
  return sum;
}

// The job is running while any member is. Else a failure goes before any other end.
void TakeOutcome(Snapshot& job, const Snapshot& member) {
  const auto weight = [](Outcome of) {
    return of == Outcome::kRunning ? 2 : of == Outcome::kFailed ? 1 : 0;
  };
  job.finished = job.finished && member.finished;
  job.compiling = job.compiling || member.compiling;
  if (member.stalled && !std::exchange(job.stalled, true)) job.wait = member.wait;
  if (weight(member.outcome) <= weight(job.outcome)) return;
  std::tie(job.outcome, job.cause, job.message) =
      std::tie(member.outcome, member.cause, member.message);
}

// What no phase has booked lies outside every phase.
void SetWall(Snapshot& job, Duration wall) {
  job.wall = wall;
  Duration outside = wall - job.pending;
  for (const PrefixTotals& prefix : job.prefixes) outside -= prefix.gross - prefix.Nested();
  PrefixTotals& none = job.prefixes.front();
  outside = std::max(outside + none.time[Category::kOther], Duration{});
  none.gross += outside - std::exchange(none.time[Category::kOther], outside);
}

// They are in the order of their starts.
Process Sum(Processes members) {
  const auto trainer = std::ranges::find_if(members, Trains);
  const Process* lead = trainer != members.end() ? *trainer : members.front();
  const auto world = lead->job.world != nullptr && members.size() == 1
                         ? std::make_shared<WorldView>(*lead->job.world)
                         : std::make_shared<WorldView>();
  Process sum{members.front()->start, lead->job};
  Snapshot& job = sum.job;
  job.world = world;
  job.gauges[kWorkersSummed] = std::max(WorkersSummed(job), 1);
  if (members.size() == 1) {
    if (world->ranks.empty()) world->ranks = {RankOfProcess(job)};
    return sum;
  }
  job.prefixes = {{.name = std::string(kNoPrefix)}};
  UnixTime end{};
  UnixTime last_step{};
  for (const Process* member : members) {
    const Snapshot& own = member->job;
    end = std::max(end, member->start + own.wall);
    last_step = std::max(last_step, LastStep(*member));
    for (const RankView& rank : own.world ? own.world->ranks : std::vector{RankOfProcess(own)})
      world->ranks.push_back(rank);
    for (const PrefixTotals& prefix : own.prefixes) {
      if (job.Find(prefix.name) == nullptr) job.prefixes.push_back(SumPrefix(members, prefix.name));
    }
    if (member == lead) continue;
    TakeOutcome(job, own);
    AddHeld(job.held, own.held);
    for (std::size_t i = 0; i < job.errors.size(); ++i) job.errors.at(i) += own.errors.at(i);
    if (!Trains(member)) continue;
    job.global_step += own.global_step - own.first_step;
    job.gauges[kWorkersSummed] += std::max(WorkersSummed(own), 1);
    job.total_steps.reset();
  }
  std::vector<const AmountByName*> cards;
  for (const Process* member : members) cards.push_back(&member->job.card_joules);
  CountEachCardOnce(cards, job);
  job.last_step_age = end - last_step;
  SetWall(job, end - sum.start);
  return sum;
}

}  // namespace

RankView RankOfProcess(const Snapshot& own) {
  const RankState going =
      own.outcome == Outcome::kKilled ? RankState::kDead : RankState::kReporting;
  return {.state = own.finished ? RankState::kFinished : going,
          .compiling = own.compiling,
          .outcome = own.outcome,
          .cause = own.cause,
          .message = own.message,
          .end_unix = own.end_unix,
          .stalled = own.stalled,
          .wait = own.wait};
}

int WorkersSummed(const Snapshot& job) {
  const auto found = job.gauges.find(kWorkersSummed);
  return found == job.gauges.end() ? 0 : static_cast<int>(std::clamp(found->second, 0.0, 1e9));
}

bool HasSteps(const Snapshot& snapshot) {
  return std::ranges::any_of(snapshot.prefixes, [](auto& prefix) { return prefix.steps > 0; });
}

bool HasWork(const Snapshot& snapshot) {
  return std::ranges::any_of(snapshot.prefixes, [](const PrefixTotals& prefix) {
    return prefix.steps > 0 || prefix.work != WorkTotals{};
  });
}

bool HasMadeWay(const Snapshot& own) {
  const auto gauge = own.gauges.find(kSupersededGauge);
  return gauge != own.gauges.end() && !HasWork(own) &&
         (gauge->second != kSeemsALauncher || own.prefixes.size() <= 1);
}

Snapshot WholeJob(const Snapshot& own) {
  const WorldView* world = own.world.get();
  if (world == nullptr || world->job.prefixes.empty()) return OwnShare(own);
  if (own.identity.world_size == 1 && (WorkersSummed(own) > 0 || WorkersSummed(world->job) == 0))
    return own;
  Snapshot job = JobOfWorld(own.world);
  job.events = own.events;
  return job;
}

Snapshot JobOfWorld(std::shared_ptr<const WorldView> world) {
  Snapshot job = world->job;
  // Where all were killed together, the last figures of each still fit.
  const int dead = world->Count(RankState::kDead);
  const bool lacks_ranks =
      world->Count(RankState::kMissing) > 0 || (dead > 0 && dead < std::ssize(world->ranks));
  for (PrefixTotals& prefix : job.prefixes) {
    for (const WorkKind kind : {WorkKind::kSamples, WorkKind::kTokens}) {
      if (lacks_ranks && prefix.work[kind] > 0) prefix.doubts.emplace(Name(kind), kLacksRanks);
    }
  }
  job.world = world->ranks.size() > 1 ? std::move(world) : nullptr;
  return job;
}

Snapshot OwnShare(Snapshot own) {
  const WorldView* world = own.world.get();
  const bool is_known = world != nullptr && own.identity.rank < std::ssize(world->ranks);
  for (PrefixTotals& prefix : own.prefixes) {
    if (own.identity.world_size > 1 && prefix.steps > 0 &&
        (!is_known || Total(world->ranks[own.identity.rank].lost) > prefix.Net() / 50))
      prefix.doubts.emplace("runtime", kOneRank);
  }
  return own;
}

std::optional<Process> SumOf(Processes workers) {
  std::vector<const Process*> members(workers.begin(), workers.end());
  std::erase_if(members, [](const Process* of) { return !HasSteps(of->job); });
  std::ranges::stable_sort(members, {}, &Process::start);
  return members.empty() ? std::nullopt : std::optional(Sum(members));
}

std::shared_ptr<WorldView> WithWorkers(const Process& starter, const Process& workers) {
  const Process sum = *SumOf(std::array{&starter, &workers});
  auto world = std::make_shared<WorldView>(*sum.job.world);
  Snapshot& job = world->job = sum.job;
  job.world = nullptr;
  job.identity = {.run = starter.job.identity.run};
  job.run_id = starter.job.run_id;
  const Duration wall = std::max(starter.job.wall, sum.start + job.wall - starter.start);
  job.last_step_age = std::max(starter.start + wall - LastStep(sum), Duration{});
  SetWall(job, wall);
  // The script's own end is the job's. A worker only tells better why it failed.
  const Outcome own = starter.job.outcome;
  const bool workers_tell =
      workers.job.outcome == Outcome::kFailed
          ? own == Outcome::kFailed || own == Outcome::kFinished
          : workers.job.outcome == Outcome::kRunning && own == Outcome::kFinished;
  const Snapshot& ending = workers_tell ? workers.job : starter.job;
  std::tie(job.finished, job.outcome, job.cause, job.message) =
      std::tie(ending.finished, ending.outcome, ending.cause, ending.message);
  if (world->counters.empty()) world->counters = job.prefixes;
  return world;
}

}  // namespace steptare::internal
