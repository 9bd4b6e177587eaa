#include "job/overview.h"

#include <ranges>

#include "account/snapshot/json_writer.h"
#include "account/snapshot/summary_keys.h"
#include "base/text/wording.h"
#include "job/endings.h"
#include "job/findings/rules.h"

namespace steptare::internal {
namespace {

// A prefix's own key wins over any of these.
void AddRankKeys(const Job& job, SummaryValues& values) {
  if (const auto& world = job.attempts.back().world) {
    values.emplace("world_size", world->ranks.size());
    values.emplace("ranks_reporting", world->Reporting());
    values.emplace("ranks_missing", world->Count(RankState::kMissing));
    values.emplace("ranks_dead", world->Count(RankState::kDead));
    if (world->first_failed) values.emplace("first_failed_rank", *world->first_failed);
    if (world->lagging) {
      values.emplace("lagging_rank", world->lagging->rank);
      values.emplace("lagging_rank_time", Seconds(world->lagging->cost));
    }
    if (world->lagging_in_data_wait) {
      values.emplace("lagging_rank_in_data_wait", *world->lagging_in_data_wait);
    }
    if (world->lagging_in_compile) {
      values.emplace("lagging_rank_in_compile", *world->lagging_in_compile);
    }
  }
  SummaryValues lost;
  for (const AttemptFigures& attempt : job.attempts) {
    for (std::size_t rank = 0; attempt.world && rank < attempt.world->ranks.size(); ++rank) {
      const RankView& view = attempt.world->ranks[rank];
      if (view.state == RankState::kMissing) continue;
      lost["rank_" + std::to_string(rank) + "_lost_time"] += Seconds(Total(view.lost));
    }
  }
  values.merge(lost);
}

// The rates of the latest stretch, and the time that the remaining steps take at its pace.
void SetRecent(const Job& job, const std::string& prefix, const Measure& measure, Overview& run) {
  const std::vector<Snapshot>& readings = job.attempts.back().readings;
  const auto booked = [](const Snapshot& reading) { return reading.wall - reading.pending; };
  const Snapshot& now = readings.back();
  Snapshot before{.global_step = now.first_step};
  for (const Snapshot& reading : readings) {
    if (booked(reading) <= booked(now) - job.RecentSpan()) before = reading;
  }
  const PrefixTotals zero;
  const PrefixTotals& to = now.Find(prefix) != nullptr ? *now.Find(prefix) : zero;
  const PrefixTotals& from = before.Find(prefix) != nullptr ? *before.Find(prefix) : zero;
  const double amount = measure.Of(to) - measure.Of(from);
  // While another phase runs, such as an evaluation, the rate is that of the run so far.
  if (amount > 0 && to.Net() > from.Net() && to.gross > from.gross) {
    run.rate = amount / Seconds(to.Net() - from.Net());
    run.gross_rate = amount / Seconds(to.gross - from.gross);
  }
  if (now.stalled) run.rate = run.gross_rate = 0;
  const auto steps = static_cast<double>(now.global_step - now.first_step);
  if (now.stalled || !now.total_steps || *now.total_steps < now.global_step || steps <= 0 ||
      !run.rate)
    return;
  // The tare that comes again is taken over the whole attempt, since it comes seldom.
  const Duration once = std::max(to.time[Category::kCompile] - to.recompile_time, Duration{}) +
                        to.time[Category::kPrepare];
  const PrefixTotals* outside = now.Find(kNoPrefix);
  const Duration again = booked(now) - to.Net() - once -
                         (outside != nullptr ? outside->gross - outside->Nested() : Duration{});
  const double step = measure.Of(to) / steps / *run.rate + std::max(Seconds(again), 0.0) / steps;
  run.seconds_left = step * static_cast<double>(*now.total_steps - now.global_step);
}

}  // namespace

std::string Overview::RateText() const {
  return rate ? (in_doubt ? "?" : "") + Rounded(*rate) + " " + unit + "/s" : "";
}

std::string Overview::ProgressText() const {
  if (!total_steps || *total_steps <= 0) return Count(global_step);
  return Count(global_step) + " of " + Count(*total_steps) + " (" +
         Fixed(std::floor(100.0 * static_cast<double>(global_step) /
                          static_cast<double>(*total_steps)),
               0) +
         " %)";
}

std::string Overview::FindingText() const {
  if (findings.empty()) return "";
  const Finding& top = findings.front();
  return top.code + (top.seconds > 0 ? ", " + Fixed(top.speedup, 2) + "×" : "");
}

std::string StateText(const Job& job) {
  const Snapshot& total = job.total;
  const std::string step = " at global step " + Count(total.global_step);
  std::string stall = StallText(total);
  if (total.outcome == Outcome::kRunning) {
    if (!stall.empty()) return stall;
    if (total.compiling) return "Compiling" + step + ".";
    if (total.last_step_age >= total.wall) return "No step has ended yet.";
    return "The last step ended " + ShortTime(total.last_step_age) + " ago.";
  }
  const WorldView* world = total.world.get();
  const std::string who = world != nullptr && world->first_failed
                              ? "Rank " + std::to_string(*world->first_failed) + " ended first"
                              : "It ended";
  return who + step + ": " + OutcomeText(total.outcome, total.cause, total.message) + "." +
         (stall.empty() ? "" : " " + stall);
}

Overview OverviewOf(const Job& job) {
  const Snapshot& total = job.total;
  const bool running = total.outcome == Outcome::kRunning;
  const auto& world = job.attempts.back().world;
  Overview run{.id = total.identity.run,
               .name = total.identity.run,
               .state = running && total.stalled ? "stalled" : std::string(Name(total.outcome)),
               .outcome = std::string(Name(total.outcome)),
               .detail = StateText(job),
               .start = job.attempts.front().start,
               .wall = Seconds(total.wall),
               .ranks = world ? static_cast<int>(world->ranks.size()) : total.identity.world_size,
               .global_step = total.global_step,
               .total_steps = total.total_steps,
               .findings = Findings(total),
               .summary = ""};
  AppendJson(run.summary, ReportValues(job));
  const Snapshot whole = Folded(total);
  const PrefixTotals* main = MainPrefix(whole);
  if (main == nullptr) return run;
  const Measure measure = HeadlineMeasure(*main);
  run.unit = measure.name();
  run.in_doubt = main->DoubtsRateOf(run.unit);
  run.rate = measure.Rate(*main);
  run.gross_rate = measure.Rate(*main, Basis::kGross);
  if (running) SetRecent(Folded(job), main->name, measure, run);
  return run;
}

void AppendJson(std::string& out, const Overview& run) {
  JsonObject(out)
      .Add("id", run.id)
      .Add("name", run.name)
      .Add("outcome", run.outcome)
      .Add("state", run.state)
      .Add("detail", run.detail)
      .Add("start_unix", Seconds(run.start.time_since_epoch()))
      .Add("wall", run.wall)
      .Add("ranks", run.ranks)
      .Add("rate", run.rate)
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
    values.emplace("repeated_steps", job.RepeatedSteps());
    values.emplace("repeated_time", Seconds(spent.repeated));
    values.emplace("startup_time", Seconds(spent.startup));
    if (spent.elapsed > Duration::zero())
      values.emplace("goodput", Seconds(spent.lasting) / Seconds(spent.elapsed));
  }
  for (const auto& [name, value] : total.gauges) {
    if (name == kWorkersSummed && value > 1) values.emplace(name, value);
  }
  AddRankKeys(job, values);
  return {values.begin(), values.end()};
}

}  // namespace steptare::internal
