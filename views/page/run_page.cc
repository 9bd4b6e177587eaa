// One run's page, live or as a report.
#include <algorithm>

#include "base/text/format.h"
#include "job/endings.h"
#include "job/findings/remarks.h"
#include "job/findings/rules.h"
#include "job/whole_job.h"
#include "steptare/world_table.h"
#include "views/answer.h"
#include "views/compiles_text.h"
#include "views/page/charts.h"
#include "views/page/flame.h"
#include "views/page/html.h"
#include "views/page/page.h"
#include "views/report.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxLabelledRanks = 32;

std::string Header(const Job& job, const Overview& run, const PageOptions& options) {
  const Snapshot& total = job.total;
  std::string facts = "Started " + Date(run.start);
  if (const auto& world = job.attempts.back().world) {
    facts += Format(" · {} of {} reporting", Count(world->Reporting()),
                    Count(std::ssize(world->ranks), "rank"));
  } else if (total.identity.world_size > 1) {
    facts += Format(" · rank {} of {} alone", total.identity.rank, total.identity.world_size);
  }
  if (job.attempts.size() > 1) facts += " · " + Count(std::ssize(job.attempts), "attempt");
  if (run.id != run.name) facts += " · " + run.id;
  const bool is_well = (run.state == "running" || run.state == "finished") && !run.diverged;
  std::string elsewhere;
  if (total.setup.contains(kJobsPage) && !options.nonce.empty() && !options.is_listed) {
    elsewhere = Format(R"(<p class="alarm">These are the figures of one rank. The whole job is at )"
                       R"(<a href="http://{0}/">{0}</a>.</p>)",
                       Html(total.setup.find(kJobsPage)->second));
  }
  return Format(
      R"(<header>{}<h1>{}</h1>{}<p class="facts">{}</p>{}<p id="detail" class="{} {}">{}</p></header>)",
      options.is_listed ? kLinkToAllRuns : "", Html(run.name), Badge(run.state, run.IsLive()),
      Html(facts), elsewhere, is_well ? "" : "alarm", run.IsLive() ? "now" : "", Html(run.detail));
}

std::string Cards(const Job& job, const Overview& run) {
  const Snapshot& total = job.total;
  std::string out;
  const auto card = [&](const char* id, const std::string& name, const std::string& value,
                        const std::string& note, const std::string& html = "") {
    out +=
        Format(R"(<div class="card" id="{}"><small>{}</small><b>{}</b>{}<small>{}</small></div>)",
               id, Html(name), Html(value), html, Html(note));
  };
  const std::string unit = run.unit + "/s";
  const std::string mark = run.in_doubt ? "?" : "";
  if (run.IsLive() && run.rate) {
    card("now", "Net rate now", run.is_now ? mark + Rounded(*run.rate) : "unknown",
         run.is_now ? Format("{}; {} gross", unit, Rounded(run.gross_rate.value_or(0)))
                    : "no recent training step is known");
  }
  if (run.IsLive()) {
    const std::string bar =
        Format("<progress aria-label=\"progress\" value=\"{}\" max=\"{}\"></progress>",
               run.global_step, run.total_steps.value_or(1));
    card("left", "Time left",
         run.seconds_left ? ShortTime(std::round(*run.seconds_left)) : "unknown",
         "step " + run.ProgressText() +
             (run.total_steps ? "" : "; give --total-steps or total_steps"),
         run.total_steps ? bar : "");
  }
  if (const PrefixTotals* main = MainPrefix(total)) {
    const Measure measure = HeadlineMeasure(*main);
    card("net", "Net rate of " + main->name, mark + Rounded(*measure.Rate(*main)),
         unit + (mark.empty() ? ", tare taken off" : ", in doubt: see the findings"));
    if (const auto gross = measure.Rate(*main, Basis::kGross); gross && !total.stalled)
      card("gross", "Gross rate", mark + Rounded(*gross), unit + " by a stopwatch");
    if (const auto mfu = total.Mfu(*main))
      card("mfu", "MFU", (main->DoubtsRateOf("flops") ? "?" : "") + Percent(*mfu),
           "of the peak rate");
  }
  Duration compile{};
  std::int64_t compiles = 0;
  for (const PrefixTotals& prefix : total.prefixes) {
    compile += prefix.time[Category::kCompile];
    compiles += prefix.Compiles();
  }
  card("compile", "Compile time", ShortTime(compile), Count(compiles, "compile"));
  card("wall", "Wall time", ShortTime(total.wall), "to global step " + Count(total.global_step));
  if (const std::optional<Cost> cost = CostOf(total, Seconds(total.wall))) {
    const std::string each = TokensCostText(total);
    const std::optional<Cost> left = CostLeft(job);
    card("cost", cost->money ? "Cost" : "Device-hours", cost->Short(),
         Format("so far{}{}", left ? Format("; {} more to the end", left->Short()) : "",
                each.empty() ? "" : "; " + each));
  }
  return R"(<div class="cards" id="cards">)" + out + "</div>";
}

std::string FindingsSection(const Overview& run) {
  std::string out;
  for (const Finding& finding : run.findings) {
    out += Format(
        "<div class=\"finding\"><b>{}</b><div><p><b>{}</b>{}. {}</p><p "
        "class=\"facts\">{}</p></div></div>",
        finding.seconds > 0 ? Fixed(finding.speedup, 2) + "×<small>as fast without it</small>"
                            : "<small>no price</small>",
        Html(finding.code), finding.seconds > 0 ? " cost " + PriceText(finding) : "",
        WithCode(finding.text), WithCode(finding.advice));
  }
  if (out.empty() && run.rate)
    out = R"(<p class="facts">Steptare found nothing that slows this run down.</p>)";
  return Section("Findings", out);
}

std::string Ranges(const std::string& id, const PageOptions& options) {
  if (options.nonce.empty()) return "";
  std::string out = R"(<nav id="ranges" aria-label="Time range">)";
  for (const auto& [name, seconds] :
       {std::pair("1 min", 60), {"10 min", 600}, {"1 h", 3600}, {"1 day", 86400}, {"All", 0}}) {
    out += Format("<a href=\"{}#ranges\"{}{}</a>",
                  Href({{"run", options.is_listed ? id : ""},
                        {"range", seconds > 0 ? std::to_string(seconds) : ""}}),
                  options.range.value_or(0) == seconds ? " aria-current=\"true\">" : ">", name);
  }
  return out + "</nav>";
}

std::string RankStyle(const WorldView& world, int number) {
  const RankView& rank = world.ranks[number];
  const bool waits = rank.wait && rank.wait->in_collective && !rank.stopped;
  // Who ended first is not to blame for a stall that it only waited in.
  if ((world.first_failed == number && !waits) || rank.stopped || (rank.stalled && !waits))
    return "odd";
  if (rank.state == RankState::kMissing || rank.state == RankState::kDead)
    return world.first_failed ? "absent" : "odd";
  if (world.job.stalled && rank.wait) return waits ? "waits" : "odd";
  const bool lags =
      world.lagging ? world.lagging->rank == number
                    : world.lagging_in_data_wait == number || world.lagging_in_compile == number;
  return lags && !world.first_failed ? "odd" : "usual";
}

std::string RanksSection(const WorldView* world) {
  if (world == nullptr) return "";
  const bool many = world->ranks.size() > kMaxLabelledRanks;
  std::string cells;
  for (int number = 0; number < std::ssize(world->ranks); ++number) {
    const RankView& rank = world->ranks[number];
    const std::string name = "rank " + std::to_string(number);
    const std::string own =
        rank.step_time > Duration::zero() ? ShortTime(rank.step_time - rank.communication) : "";
    std::string tip =
        name + ": " +
        (rank.state == RankState::kMissing ? "missing" : OutcomeText(rank.outcome, rank.cause, ""));
    if (!own.empty()) tip += ", " + own + " a step without its wait for collectives";
    if (rank.wait) tip += ", " + PlaceText(*rank.wait);
    cells +=
        Format("<span class=\"{}\" title=\"{}\">{}</span>", RankStyle(*world, number), Html(tip),
               many ? "" : Format("{}<small>{}</small>", name, own.empty() ? "-" : own));
  }
  std::string html = Legend(Key("usual", "as the others") + Key("odd", "slow, hung or failed") +
                            Key("waits", "waits for it") + Key("absent", "gone"));
  html += Format(R"(<div class="ranks{}">{}</div>)", many ? " many" : "", cells);
  if (!many)
    html +=
        R"(<p class="facts">Each time is that of a step, without the wait for collectives.</p>)";
  return Section("Ranks", html + Preformatted(RanksTable(*world), "wrap"));
}

}  // namespace

std::string RunPage(const Job& figures, const PageOptions& options) {
  const Overview run = OverviewOf(figures);
  const Job job = Folded(figures);
  const Charts charts(job, options.range);
  std::string out = Header(job, run, options) + Cards(job, run) + FindingsSection(run);
  for (const auto& [title, text] : Stacks(job))
    out += Section("Stacks of " + title, Preformatted(text), /*folded=*/true);
  const auto pair = [](const char* id, const std::string& html) {
    return Format(R"(<div class="pair" id="{}">{}</div>)", id, html);
  };
  out += Ranges(run.id, options) + charts.Rate() +
         pair("time", charts.Time() + charts.StepParts()) + LinesSections(job.total) +
         pair("more", charts.StepTimes() + charts.Resources() + charts.Scalars()) +
         RanksSection(job.attempts.back().world.get());
  std::string remarks;
  for (const std::string& remark : Remarks(figures)) remarks += "<li>" + WithCode(remark) + "</li>";
  out += Section("Notes", remarks.empty() ? "" : "<ul>" + remarks + "</ul>");
  std::string compiling = Table(FunctionRows(job.total, job.total.compiled_functions.size()));
  for (const std::string& sentence : CompileSentences(job.total))
    compiling += "<p>" + Html(sentence) + "</p>";
  out += Section("Compiling", compiling) +
         Section("Graph breaks", Table(BreakRows(job.total), "prose"));
  out += Section("Costliest compiles", Table(CompileRows(job), "prose")) +
         Section("Attempts", Table(AttemptRows(job)));
  std::vector<Row> setup = {{"key", "value"}};
  for (const auto& [key, value] : job.total.setup) setup.push_back({key, value});
  out += Section("Set-up", Table(setup, "prose"), /*folded=*/true);
  out += Section("The account", Preformatted(AccountText(figures)));
  return Document(run.name + (options.nonce.empty() ? "" : ": " + run.state), out, options.nonce);
}

}  // namespace steptare::internal
