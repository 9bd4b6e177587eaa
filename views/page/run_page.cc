// One run's page, live or as a report.
#include <algorithm>

#include "job/endings.h"
#include "job/findings/remarks.h"
#include "steptare/world_table.h"
#include "views/page/charts.h"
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
    facts += " · " + Count(world->Reporting()) + " of " + Count(std::ssize(world->ranks), "rank") +
             " reporting";
  } else if (total.identity.world_size > 1) {
    facts += " · rank " + std::to_string(total.identity.rank) + " alone";
  }
  if (job.attempts.size() > 1) facts += " · " + Count(std::ssize(job.attempts), "attempt");
  const bool is_well = run.state == "running" || run.state == "finished";
  return std::string("<header>") +
         (options.id.empty() ? "" : R"(<p><a href="?">← All runs</a></p>)") + "<h1>" +
         Html(options.id.empty() ? run.name : options.id) + "</h1>" + Badge(run.state) +
         "<p class=\"facts\">" + Html(facts) + "</p><p class=\"" + (is_well ? "" : "alarm") +
         "\">" + Html(run.detail) + "</p></header>";
}

std::string Cards(const Snapshot& total, const Overview& run) {
  std::string out;
  const auto card = [&](const char* id, const std::string& name, const std::string& value,
                        const std::string& note, const std::string& html = "") {
    out += std::string(R"(<div class="card" id=")") + id + "\"><small>" + Html(name) +
           "</small><b>" + Html(value) + "</b>" + html + "<small>" + Html(note) + "</small></div>";
  };
  const std::string unit = run.unit + "/s";
  const std::string mark = run.in_doubt ? "?" : "";
  if (run.IsLive() && run.rate) {
    card("now", "Net rate now", mark + Rounded(*run.rate),
         unit + "; " + Rounded(run.gross_rate.value_or(0)) + " gross");
  }
  if (run.IsLive()) {
    const std::string bar = "<progress aria-label=\"progress\" value=\"" +
                            std::to_string(run.global_step) + "\" max=\"" +
                            std::to_string(run.total_steps.value_or(1)) + "\"></progress>";
    card("left", "Time left",
         run.seconds_left ? ShortTime(std::round(*run.seconds_left)) : "unknown",
         "step " + run.ProgressText() + (run.total_steps ? "" : "; give its total steps"),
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
  return R"(<div class="cards" id="cards">)" + out + "</div>";
}

std::string FindingsSection(const Overview& run) {
  std::string out;
  for (const Finding& finding : run.findings) {
    out += "<div class=\"finding\"><b>" +
           (finding.seconds > 0 ? Fixed(finding.speedup, 2) + "×<small>as fast without it</small>"
                                : "<small>no price</small>") +
           "</b><div><p><b>" + Html(finding.code) + "</b>" +
           (finding.seconds > 0 ? " cost " + ShortTime(finding.seconds) : "") + ". " +
           Html(finding.text) + "</p><p class=\"facts\">" + Html(finding.advice) +
           "</p></div></div>";
  }
  return Section("Findings",
                 out.empty()
                     ? "<p class=\"facts\">Nothing that Steptare can price holds this run up.</p>"
                     : out);
}

std::string Ranges(const PageOptions& options) {
  if (options.nonce.empty()) return "";
  std::string out = R"(<nav id="ranges" aria-label="Time range">)";
  for (const auto& [name, seconds] :
       {std::pair("1 min", 60), {"10 min", 600}, {"1 h", 3600}, {"1 day", 86400}, {"All", 0}}) {
    out += "<a href=\"" +
           Href({{"run", options.id}, {"range", seconds > 0 ? std::to_string(seconds) : ""}}) +
           "#ranges\"" + (options.range.value_or(0) == seconds ? " aria-current=\"true\">" : ">") +
           name + "</a>";
  }
  return out + "</nav>";
}

std::string RankStyle(const WorldView& world, int number) {
  const RankView& rank = world.ranks[number];
  const bool waits = rank.wait && rank.wait->in_collective && !rank.stopped;
  if (world.first_failed == number || rank.stopped || (rank.stalled && !waits)) return "odd";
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
    cells += "<span class=\"" + RankStyle(*world, number) + "\" title=\"" + Html(tip) + "\">" +
             (many ? "" : name + "<small>" + (own.empty() ? "-" : own) + "</small>") + "</span>";
  }
  return Section("Ranks",
                 Legend(Key("usual", "as the others") + Key("odd", "slow, hung or failed") +
                        Key("waits", "waits for it") + Key("absent", "gone")) +
                     "<div class=\"ranks" + (many ? " many" : "") + "\">" + cells + "</div>" +
                     Preformatted(RanksTable(*world)));
}

}  // namespace

std::string RunPage(const Job& figures, const PageOptions& options) {
  const Overview run = OverviewOf(figures);
  const Job job = Folded(figures);
  const Charts charts(job, options.range);
  std::string out = Header(job, run, options) + Cards(job.total, run) + FindingsSection(run);
  for (const auto& [title, text] : Stacks(job))
    out += Section("Stacks of " + title, Preformatted(text), /*folded=*/true);
  const auto pair = [](const char* id, const std::string& html) {
    return std::string(R"(<div class="pair" id=")") + id + "\">" + html + "</div>";
  };
  out += Ranges(options) + charts.Rate() + pair("time", charts.Time() + charts.StepParts()) +
         pair("more", charts.StepTimes() + charts.Resources() + charts.Scalars()) +
         RanksSection(job.attempts.back().world.get());
  std::string remarks;
  for (const std::string& remark : Remarks(figures)) remarks += "<li>" + Html(remark) + "</li>";
  out += Section("Notes", remarks.empty() ? "" : "<ul>" + remarks + "</ul>");
  out += Section("Costliest compiles", Table(CompileRows(job), "prose")) +
         Section("Attempts", Table(AttemptRows(job)));
  std::vector<Row> setup = {{"key", "value"}};
  for (const auto& [key, value] : job.total.setup) setup.push_back({key, value});
  if (setup.size() > 1) out += Section("Set-up", Table(setup, "prose"), /*folded=*/true);
  out += Section("The account", Preformatted(AccountText(figures)));
  return Document(run.name + (options.nonce.empty() ? "" : ": " + run.state), out, options.nonce);
}

}  // namespace steptare::internal
