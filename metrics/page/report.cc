#include "metrics/page/report.h"

#include "metrics/findings/findings.h"
#include "metrics/text/json_writer.h"
#include "metrics/text/wording.h"
#include "steptare/summary.h"
#include "steptare/world_table.h"

namespace steptare::reports {
namespace {

std::string Cause(const CompileDetails& details) {
  std::string text = details.function;
  if (details.cache_hit.value_or(false)) text += text.empty() ? "from cache" : " (from cache)";
  if (!details.reason.empty()) text += (text.empty() ? "" : ": ") + details.reason;
  return text;
}

// Aligned but for the last column, which is long and goes on a line of its own.
std::string CompilesText(std::vector<Row> rows) {
  std::vector<std::string> causes;
  for (Row& row : rows) {
    causes.push_back(Printable(ValidUtf8(row.back(), 240)));
    row.pop_back();
  }
  rows.front().front() = "costliest compiles";
  for (std::size_t i = 1; i < rows.size(); ++i) rows[i].front().insert(0, "  ");
  const std::string table = AlignColumns(rows);
  std::string out;
  for (std::size_t i = 0, start = 0; i < rows.size(); ++i) {
    const std::size_t end = table.find('\n', start) + 1;
    out += table.substr(start, end - start);
    if (i > 0 && !causes[i].empty()) out += "      " + causes[i] + "\n";
    start = end;
  }
  return out;
}

// A prefix's own key wins over any of these.
void AddRankKeys(const JobFigures& job, Summary::Values& values) {
  if (const auto& world = job.attempts.back().world) {
    values.emplace("world_size", world->ranks.size());
    values.emplace("ranks_reporting", world->Reporting());
    values.emplace("ranks_missing", world->Count(RankState::kMissing));
    values.emplace("ranks_dead", world->Count(RankState::kDead));
    if (world->lagging_in_data_wait) {
      values.emplace("lagging_rank_in_data_wait", *world->lagging_in_data_wait);
    }
    if (world->lagging_in_compile) {
      values.emplace("lagging_rank_in_compile", *world->lagging_in_compile);
    }
  }
  Summary::Values lost;
  for (const AttemptFigures& attempt : job.attempts) {
    for (std::size_t rank = 0; attempt.world && rank < attempt.world->ranks.size(); ++rank) {
      const RankView& view = attempt.world->ranks[rank];
      if (view.state == RankState::kMissing) continue;
      lost["rank_" + std::to_string(rank) + "_lost_time"] += Seconds(Total(view.lost));
    }
  }
  values.merge(lost);
}

}  // namespace

std::vector<Row> AttemptRows(const JobFigures& job) {
  if (job.attempts.size() == 1) return {};
  std::vector<Row> rows = {
      {"attempt", "started", "downtime", "wall time", "global steps", "repeated", "end"}};
  for (const AttemptFigures& attempt : job.attempts) {
    const Snapshot& last = attempt.last();
    const bool first = rows.size() == 1;
    rows.push_back(
        {std::to_string(rows.size()), Date(attempt.start), first ? "-" : Time(attempt.downtime),
         Time(last.wall), Count(last.first_step) + " to " + Count(last.global_step),
         first ? "-" : Count(attempt.repeated_steps), last.finished ? "finished" : "none"});
  }
  return rows;
}

std::vector<Row> CompileRows(const JobFigures& job) {
  if (job.compiles.costliest().empty()) return {};
  std::vector<Row> rows;
  const auto add = [&](Row row, std::string attempt, std::string rank, std::string cause) {
    if (job.attempts.size() > 1) row.push_back(std::move(attempt));
    if (job.HasRanks()) row.push_back(std::move(rank));
    row.push_back(std::move(cause));
    rows.push_back(std::move(row));
  };
  add({"backend", "time", "prefix", "step"}, "attempt", "rank", "function and reason");
  for (const auto& [event, attempt, rank] : job.compiles.costliest()) {
    const bool global = event.prefix == job.total.global_step_prefix;
    add({event.backend, Time(event.duration), event.prefix,
         event.prefix == kNoPrefix ? "-" : Count(global ? event.global_step + 1 : event.step)},
        std::to_string(attempt), std::to_string(rank), Cause(event.details));
  }
  return rows;
}

std::string AccountText(const JobFigures& job) {
  std::string out = (job.HasRanks() ? "all ranks of " : "") + FormatTable(job.total);
  for (std::size_t i = 0; i < job.attempts.size(); ++i) {
    if (job.attempts[i].world == nullptr) continue;
    out += job.attempts.size() == 1 ? "\n" : "\nattempt " + std::to_string(i + 1) + ", ";
    out += RanksTable(*job.attempts[i].world);
  }
  return out;
}

std::string TextReport(const JobFigures& job) {
  std::string out = AccountText(job);
  if (const std::vector<Row> rows = AttemptRows(job); !rows.empty()) {
    out += "\n" + AlignColumns(rows);
  }
  if (const std::vector<Row> rows = CompileRows(job); !rows.empty()) {
    out += "\n" + CompilesText(rows);
  }
  const std::vector<std::string> findings = Findings(job);
  if (!findings.empty()) out += "\nfindings\n";
  for (const std::string& finding : findings) out += "  - " + Printable(finding) + "\n";
  return out;
}

std::string JsonReport(const JobFigures& job) {
  Summary::Values values = Summary(job.total).values();
  if (job.attempts.size() > 1) {
    values.emplace("attempts", job.attempts.size());
    values.emplace("downtime", Seconds(job.Downtime()));
    values.emplace("repeated_steps", job.RepeatedSteps());
  }
  for (const auto& [name, value] : job.total.gauges) {
    if (name == kWorkersSummed && value > 1) values.emplace(name, value);
  }
  AddRankKeys(job, values);
  return internal::IndentedJson(values);
}

}  // namespace steptare::reports
