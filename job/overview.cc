#include "job/overview.h"

#include <cmath>

#include "account/snapshot/json_writer.h"
#include "account/snapshot/summary_keys.h"
#include "base/text/format.h"
#include "base/text/wording.h"
#include "job/endings.h"
#include "job/findings/rules.h"
#include "job/join_attempts.h"
#include "job/whole_job.h"

namespace steptare::internal {
namespace {

// A prefix's own key wins over any of these.
void AddRankKeys(const Job& job, SummaryValues& values) {
  if (const auto& world = job.attempts.back().world) {
    values.emplace("world_size", world->ranks.size());
    values.emplace("ranks_reporting", world->Reporting());
    values.emplace("ranks_missing", world->Count(RankState::kMissing));
    values.emplace("ranks_dead", world->Count(RankState::kDead));
    if (world->lagging) {
      values.emplace("lagging_rank", world->lagging->rank);
      values.emplace("lagging_rank_time", Seconds(world->lagging->cost));
    }
    for (const auto& [key, rank] : {std::pair("first_failed_rank", world->first_failed),
                                    {"lagging_rank_in_data_wait", world->lagging_in_data_wait},
                                    {"lagging_rank_in_compile", world->lagging_in_compile}}) {
      if (rank) values.emplace(key, *rank);
    }
  }
  if (const int workers = WorkersSummed(job.total); workers > 1) {
    values.emplace(kWorkersSummed, workers);
    return;
  }
  SummaryValues lost;
  for (const AttemptFigures& attempt : job.attempts) {
    for (std::size_t rank = 0; attempt.world && rank < attempt.world->ranks.size(); ++rank) {
      const RankView& view = attempt.world->ranks[rank];
      if (view.state == RankState::kMissing) continue;
      lost[Format("rank_{}_lost_time", rank)] += Seconds(Total(view.lost));
    }
  }
  values.merge(lost);
}

// The state, and a sentence on it.
std::pair<std::string, std::string> StateOf(const Job& job) {
  const Snapshot& total = job.total;
  const std::string step = " at global step " + Count(total.global_step);
  const std::string stall = StallText(total);
  if (total.outcome != Outcome::kRunning) {
    const std::optional<int> first = total.world ? total.world->first_failed : std::nullopt;
    // The state is shown beside the sentence, so only the cause is left to say.
    return {std::string(Name(total.outcome)),
            Format("{}{}{}.{}{}", first ? Format("Rank {} ended first", *first) : "It ended", step,
                   CauseText(total.cause, total.message), stall.empty() ? "" : " ", stall)};
  }
  const std::string since = Format("It was last heard from at {},{}.", Date(job.news.heard), step);
  if (const auto& stopped = job.news.stopped; stopped && (stall.empty() || !job.HasRanks())) {
    return {"stopped", Format("{} is stopped by a signal{}{}. {}",
                              job.HasRanks() ? Format("Rank {}", stopped->first) : "It",
                              stopped->second.empty() ? "" : " at ", stopped->second, since)};
  }
  if (!stall.empty()) return {"stalled", stall};
  if (job.news.silent)
    return {"silent", "Its process is alive, but has stopped writing its log. " + since};
  if (total.compiling) return {"running", Format("Compiling{}.", step)};
  if (!HasSteps(job.attempts.back().last())) return {"running", "No step has ended yet."};
  return {"running",
          Format("The last step ended {} ago.", ShortTime(total.last_step_age + job.news.age))};
}

}  // namespace

std::string Overview::ListedRate() const {
  return rate || state == "damaged" ? RateText() : "no steps";
}

std::string Overview::ProgressText() const {
  if (!total_steps || *total_steps <= 0) return Count(global_step);
  const double percent =
      100.0 * static_cast<double>(global_step) / static_cast<double>(*total_steps);
  return Format("{} of {} ({} %)", Count(global_step), Count(*total_steps),
                Fixed(std::floor(percent), 0));
}

std::string Overview::FindingText() const {
  if (findings.empty()) return "";
  const Finding& top = findings.front();
  return top.code + (top.seconds > 0 ? ", " + Fixed(top.speedup, 2) + "×" : "");
}

Overview OverviewOf(const Job& job) {
  const Snapshot& total = job.total;
  const auto& world = job.attempts.back().world;
  Overview run;
  static_cast<Pace&>(run) = PaceOf(job);
  run.id = job.id;
  run.name = total.identity.run;
  run.user = job.user;
  std::tie(run.state, run.detail) = StateOf(job);
  if (!run.IsLive() && !HasWork(total)) run.detail += Format(" {}.", kNoStep);
  for (const PrefixTotals& prefix : total.prefixes) {
    const auto loss = prefix.scalars.find("loss");
    if (loss == prefix.scalars.end() || std::isfinite(loss->second)) continue;
    run.diverged = true;
    run.detail += Format(" The last loss of {} is {}.", prefix.name, Shortest(loss->second));
  }
  run.outcome = Name(total.outcome);
  run.start = job.attempts.front().start;
  run.updated = run.IsLive() ? job.news.heard : job.attempts.back().last_write;
  run.wall = Seconds(total.wall);
  run.repeated = Seconds(job.Spent().repeated);
  std::vector<Snapshot> ends;
  ends.reserve(job.attempts.size());
  for (const AttemptFigures& attempt : job.attempts) ends.push_back(attempt.last());
  for (const std::optional<Cost>& cost : CostsOf(ends)) {
    const AttemptFigures& attempt = job.attempts[run.spells.size()];
    run.spells.push_back({attempt.start, attempt.last().wall, cost});
  }
  run.ranks = world ? static_cast<int>(world->ranks.size()) : total.identity.world_size;
  run.global_step = total.global_step;
  run.total_steps = total.total_steps;
  run.findings = Findings(total);
  AppendJson(run.summary = "", ReportValues(job));
  return run;
}

void AppendJson(std::string& out, const Overview& run) {
  JsonObject(out)
      .Add("id", run.id)
      .Add("name", run.name)
      .Add("user", run.user)
      .Add("outcome", run.outcome)
      .Add("state", run.state)
      .Add("detail", run.detail)
      .Add("start_unix", Seconds(run.start.time_since_epoch()))
      .Add("updated_unix", Seconds(run.updated.time_since_epoch()))
      .Add("wall", run.wall)
      .Add("ranks", run.ranks)
      .Add("rate", run.rate)
      .Add("rate_is_now", run.is_now)
      .Add("unit", run.unit)
      .Add("in_doubt", run.in_doubt)
      .Add("global_step", run.global_step)
      .Add("total_steps", run.total_steps)
      .Add("seconds_left", run.seconds_left)
      .Add("summary", RawJson{run.summary})
      .Add("findings", RawJson{FindingsJson(run.findings)});
}

std::map<std::string, double> ReportValues(const Job& job) {
  const Snapshot& total = job.total;
  SummaryValues values = SummaryOf(total);
  if (total.outcome != Outcome::kFinished)
    values.emplace("outcome_" + std::string(Name(total.outcome)), 1);
  if (total.stalled) values.emplace("stalled", 1);
  if (job.attempts.size() > 1) {
    const Goodput spent = job.Spent();
    values.emplace("attempts", job.attempts.size());
    values.emplace("downtime", Seconds(spent.downtime));
    values.emplace("repeated_steps", spent.repeated_steps);
    values.emplace("repeated_time", Seconds(spent.repeated));
    values.emplace("startup_time", Seconds(spent.startup));
    if (spent.elapsed > Duration::zero())
      values.emplace("goodput", Seconds(spent.lasting) / Seconds(spent.elapsed));
  }
  AddCost(CostLeft(job), "_left", values);
  AddRankKeys(job, values);
  return {values.begin(), values.end()};
}

}  // namespace steptare::internal
