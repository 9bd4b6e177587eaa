#include "views/report.h"

#include "account/snapshot/json_writer.h"
#include "base/text/format.h"
#include "base/text/wording.h"
#include "job/endings.h"
#include "job/findings/remarks.h"
#include "job/findings/rules.h"
#include "job/overview.h"
#include "steptare/world_table.h"
#include "views/answer.h"
#include "views/compiles_text.h"
#include "views/lines_text.h"

namespace steptare::internal {
namespace {

std::string Cause(const CompileDetails& details) {
  std::string text = details.function;
  if (details.cache_hit.value_or(false)) text += text.empty() ? "from cache" : " (from cache)";
  if (!details.reason.empty()) text += (text.empty() ? "" : ": ") + details.reason;
  return text;
}

// The function and the reason go on a line of their own, with no heading.
std::string CompilesText(std::vector<Row> rows) {
  if (rows.empty()) return "";
  for (Row& row : rows) row.back() = ValidUtf8(row.back(), 240);
  rows[0].front() = "costliest compiles";
  rows[0].back() = "";
  return WithLongColumn(std::move(rows), "\n      ");
}

std::string Apart(const std::string& text) { return text.empty() ? text : "\n" + text; }

}  // namespace

std::vector<Row> AttemptRows(const Job& job) {
  if (job.attempts.size() == 1) return {};
  std::vector<Row> rows = {
      {"attempt", "started", "downtime", "wall time", "global steps", "repeated", "end"}};
  for (const AttemptFigures& attempt : job.attempts) {
    const Snapshot& last = attempt.last();
    const bool first = rows.size() == 1;
    rows.push_back({std::to_string(rows.size()), Date(attempt.start),
                    first ? "-" : ExactTime(attempt.downtime), ExactTime(last.wall),
                    Count(last.first_step) + " to " + Count(last.global_step),
                    first ? "-" : Count(attempt.repeated_steps),
                    OutcomeText(last.outcome, last.cause, "")});
  }
  return rows;
}

std::vector<Row> CompileRows(const Job& job) {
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
    add({event.backend, ExactTime(event.duration), event.prefix,
         event.prefix == kNoPrefix ? "-" : Count(global ? event.global_step + 1 : event.step)},
        std::to_string(attempt), std::to_string(rank), Cause(event.details));
  }
  return rows;
}

std::vector<Row> SlowestRows(const Job& job) {
  const PrefixTotals* main = MainPrefix(job.total);
  const std::optional<Duration> usual = main != nullptr ? main->StepTime(0.5) : std::nullopt;
  if (!usual) return {};
  std::vector<Row> rows = {
      {"slowest steps of " + main->name, "net time", "ended at", "most of it in"}};
  for (const SlowStep& step : main->slowest) {
    if (step.time < 2 * *usual || step.time < std::chrono::milliseconds(10)) break;
    TimeByName parts = step.parts;
    parts[std::string(Name(Category::kDataWait))] += step.data_wait;
    Duration rest = step.time;
    for (const auto& [part, time] : parts) rest -= time;
    parts[step.parts.empty() ? "step" : std::string(kRestPart)] += rest;
    const auto& [part, time] =
        *std::ranges::max_element(parts, {}, [](auto& of) { return of.second; });
    rows.push_back({"  step " + Count(step.step), ShortTime(step.time), ShortTime(step.end),
                    part + ", " + ShortTime(time)});
  }
  return rows.size() > 1 ? rows : std::vector<Row>();
}

std::vector<std::pair<std::string, std::string>> Stacks(const Job& job) {
  constexpr std::size_t kMaxShown = 4;
  std::map<std::string_view, std::vector<int>> by_place;
  for (const auto& [rank, text] : job.stacks)
    by_place[std::string_view(text).substr(0, text.find('\n'))].push_back(rank);
  std::multimap<std::size_t, std::vector<int>> by_size;
  for (const auto& [place, ranks] : by_place) by_size.emplace(ranks.size(), ranks);
  std::vector<std::pair<std::string, std::string>> stacks;
  for (const auto& [size, ranks] : by_size) {
    if (stacks.size() == kMaxShown) break;
    stacks.emplace_back("the latest stall" + (job.HasRanks() ? " of " + RanksText(ranks) : ""),
                        job.stacks.at(ranks.front()));
  }
  return stacks;
}

std::string AccountText(const Job& job) {
  std::string out = Format("{}\n{}{}", Answer(job), job.HasRanks() ? "all ranks of " : "",
                           FormatTable(job.total, /*below_answer=*/true));
  for (std::size_t i = 0; i < job.attempts.size(); ++i) {
    if (job.attempts[i].world == nullptr) continue;
    out += job.attempts.size() == 1 ? "\n" : Format("\nattempt {}, ", i + 1);
    out += RanksTable(*job.attempts[i].world);
  }
  return out;
}

std::string TextReport(const Job& job) {
  std::string out = AccountText(job);
  out += Apart(AlignColumns(AttemptRows(job))) + Apart(CompilesText(CompileRows(job)));
  out += Apart(CompilingText(job.total)) + Apart(AlignColumns(SlowestRows(job)));
  out += Apart(LinesText(Folded(job.total), 10, /*start_up=*/true));
  for (const auto& [ranks, text] : Stacks(job))
    out += Format("\n{}\n{}", ranks, PrintableLines(text));
  const std::vector<Finding> findings = FindingsButDoubts(job.total);
  out += Apart(FindingsText(findings, findings.size()));
  const std::vector<std::string> remarks = Remarks(job);
  if (!remarks.empty()) out += "\nnotes\n";
  for (const std::string& remark : remarks) out += "  - " + Printable(remark) + "\n";
  return out;
}

std::string JsonReport(const Job& job) { return IndentedJson(ReportValues(job)); }

std::string ClosingText(const Job& job) {
  std::string compiling;
  for (const std::string& sentence : CompileSentences(job.total))
    compiling += Printable(sentence) + '\n';
  return AccountText(job) + compiling + LinesText(Folded(job.total), 5, /*start_up=*/false) +
         FindingsText(FindingsButDoubts(job.total));
}

std::string Explanation(const Job& job, bool json) {
  const Overview run = OverviewOf(job);
  if (!json) {
    const std::string findings = FindingsText(run.findings, run.findings.size());
    return Format("run {}: {}. {}\n{}{}", Printable(run.name), run.state, Printable(run.detail),
                  findings.empty() && run.rate
                      ? "No findings: Steptare found nothing that slows this run down.\n"
                      : findings,
                  Apart(LinesText(Folded(job.total), 9, /*start_up=*/true)) +
                      Apart(CompilingText(job.total)));
  }
  std::string out;
  JsonObject(out)
      .Add("outcome", run.outcome)
      .Add("cause", job.total.cause)
      .Add("detail", run.detail)
      .Add("findings", RawJson{FindingsJson(run.findings)})
      .Add("lines", RawJson{LinesJson(job.total)})
      .Add("compiling", RawJson{CompilingJson(job.total)});
  return out + "\n";
}

}  // namespace steptare::internal
