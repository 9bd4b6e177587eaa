#include <algorithm>

#include "metrics/findings/findings.h"
#include "metrics/page/chart.h"
#include "metrics/page/report.h"
#include "metrics/text/wording.h"
#include "steptare/version.h"

namespace steptare::reports {
namespace {

constexpr double kWide = 1040;
constexpr double kHalf = 495;
constexpr std::size_t kMaxScalarCharts = 6;

// The palette is Okabe and Ito's, which people with any common colour blindness can tell apart.
constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<style>
:root{color-scheme:light dark;--page:#f4f5f7;--card:#fff;--ink:#1c2430;--soft:#5b6675;--rule:#e1e4e9}
@media(prefers-color-scheme:dark){:root{--page:#14171c;--card:#1e232b;--ink:#e6e9ee;--soft:#9aa5b4;--rule:#343b46}}
body{font:14px/1.45 system-ui,sans-serif;background:var(--page);color:var(--ink);max-width:1072px;margin:0 auto;padding:20px;overflow-wrap:anywhere}
h1{font-size:24px;margin:0}h2{font-size:15px;margin:0 0 6px}
header p,footer,small,th,.legend{color:var(--soft)}header p{margin:2px 0 14px}
section,.card{background:var(--card);border:1px solid var(--rule);border-radius:8px;padding:12px 15px;margin-bottom:12px;overflow-x:auto}
.cards,.pair{display:grid;column-gap:12px}
.cards{grid-template-columns:repeat(auto-fit,minmax(170px,1fr))}
.pair{grid-template-columns:repeat(auto-fill,minmax(min(420px,100%),1fr))}
.card b{display:block;font-size:26px;line-height:1.25}small{font-size:13px}
ul{margin:0;padding-left:20px}pre{margin:0;font-size:13px}
table{border-collapse:collapse;width:100%}
th,td{text-align:left;vertical-align:top;padding:3px 16px 3px 0;white-space:nowrap}
th{font-weight:500}td{border-top:1px solid var(--rule)}
.compiles td:last-child{white-space:normal;width:60%}
.step,.net{--c:#0072b2}.data_wait{--c:#56b4e9}.other{--c:#009e73}.compile{--c:#d55e00}
.checkpoint{--c:#e69f00}.prepare{--c:#cc79a7}.phases{--c:#f0e442}.none,.gross{--c:#9aa3af}.restart{--c:var(--ink)}
.grid{--c:var(--rule)}.hover{--c:transparent}.hover:hover{--c:#8883}
.legend span{margin-right:14px;white-space:nowrap;display:inline-block}
.legend i{display:inline-block;width:10px;height:10px;border-radius:2px;margin-right:5px;background:var(--c)}
.split{display:flex;height:20px;margin:8px 0;border-radius:4px;overflow:hidden}.split div{background:var(--c)}
svg{display:block;width:100%}svg text{font-size:12px;fill:var(--soft)}rect{fill:var(--c);shape-rendering:crispEdges}
.line{fill:none;stroke:var(--c);stroke-width:2;stroke-linejoin:round;stroke-linecap:round}
</style>
)";

// The parts of wall time: the categories, net ones first; then the net time of phases other than
// the main one, such as an evaluation; then that outside every phase.
constexpr std::array kParts = {Category::kStep,    Category::kDataWait,   Category::kOther,
                               Category::kCompile, Category::kCheckpoint, Category::kPrepare};
using Parts = std::array<double, kParts.size() + 2>;
constexpr std::size_t kOtherPhases = kParts.size();
constexpr std::size_t kOutsidePhases = kParts.size() + 1;

std::string PartStyle(std::size_t part) {
  if (part < kParts.size()) return std::string(Name(kParts[part]));
  return part == kOtherPhases ? "phases" : "none";
}
std::string PartName(std::size_t part) {
  if (part < kParts.size()) return PartStyle(part);
  return part == kOtherPhases ? "other phases" : "outside phases";
}

Parts PartsOf(const Snapshot& snapshot, const PrefixTotals* main) {
  Parts parts{};
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    for (std::size_t i = 0; i < kParts.size(); ++i) {
      std::size_t part = i;
      if (!IsTare(kParts[i]) && main != nullptr && prefix.name != main->name) part = kOtherPhases;
      if (!IsTare(kParts[i]) && prefix.name == kNoPrefix) part = kOutsidePhases;
      parts[part] += Seconds(prefix.time[kParts[i]]);
    }
  }
  return parts;
}

std::string Section(const std::string& title, const std::string& body) {
  return "<section><h2>" + Html(title) + "</h2>" + body + "</section>\n";
}

std::string Key(const std::string& style, const std::string& text) {
  return "<span><i class=\"" + style + "\"></i>" + Html(text) + "</span>";
}

std::string Legend(const std::string& keys) { return "<div class=\"legend\">" + keys + "</div>"; }

std::string Table(const std::string& title, const char* style, const std::vector<Row>& rows) {
  if (rows.empty()) return "";
  std::string out = std::string("<table class=\"") + style + "\">";
  for (const Row& row : rows) {
    const std::string tag = &row == rows.data() ? "th>" : "td>";
    out += "<tr>";
    for (const std::string& cell : row) out += "<" + tag + Html(cell) + "</" + tag;
    out += "</tr>";
  }
  return Section(title, out + "</table>");
}

std::string Header(const JobFigures& job) {
  const Snapshot& total = job.total;
  std::string facts = "Started " + Date(job.attempts.front().start);
  if (const auto& world = job.attempts.back().world) {
    facts += " · " + Count(world->Reporting()) + " of " + Count(std::ssize(world->ranks), "rank") +
             " reporting";
  } else if (total.identity.world_size > 1) {
    facts += " · rank " + std::to_string(total.identity.rank) + " alone";
  }
  if (job.attempts.size() > 1) facts += " · " + Count(std::ssize(job.attempts), "attempt");
  facts += total.finished ? " · finished" : " · not finished";
  return "<header><h1>" + Html(total.identity.run) + "</h1><p>" + Html(facts) + "</p></header>\n";
}

std::string Cards(const Snapshot& total, const PrefixTotals* main) {
  std::string out;
  const auto card = [&](const std::string& name, const std::string& value,
                        const std::string& note) {
    out += "<div class=\"card\"><small>" + Html(name) + "</small><b>" + Html(value) +
           "</b><small>" + Html(note) + "</small></div>";
  };
  if (main != nullptr) {
    const Measure measure = HeadlineMeasure(*main);
    const std::string unit = measure.name() + "/s";
    const std::string mark = main->DoubtsRateOf(measure.name()) ? "?" : "";
    card("Net rate of " + main->name, mark + Rounded(*measure.Rate(*main)),
         unit + (mark.empty() ? ", tare taken off" : ", in doubt: see the findings"));
    if (const auto gross = measure.Rate(*main, Basis::kGross)) {
      card("Gross rate", mark + Rounded(*gross), unit + " by a stopwatch");
    }
    if (const auto mfu = total.Mfu(*main))
      card("MFU", (main->DoubtsRateOf("flops") ? "?" : "") + Percent(*mfu), "of the peak rate");
  }
  Duration compile{};
  std::int64_t compiles = 0;
  for (const PrefixTotals& prefix : total.prefixes) {
    compile += prefix.time[Category::kCompile];
    compiles += prefix.Compiles();
  }
  card("Compile time", ShortTime(compile), Count(compiles, "compile"));
  card("Wall time", ShortTime(total.wall), "to global step " + Count(total.global_step));
  return "<div class=\"cards\">" + out + "</div>\n";
}

std::string FindingsSection(const JobFigures& job) {
  std::string items;
  for (const std::string& finding : Findings(job)) items += "<li>" + Html(finding) + "</li>";
  return items.empty() ? "" : Section("Findings", "<ul>" + items + "</ul>");
}

TimeChart NewChart(const JobFigures& job, std::string title, TimeChart::Kind kind, double width) {
  TimeChart chart{std::move(title), kind, width, Seconds(job.total.wall)};
  for (std::size_t i = 1; i < job.attempts.size(); ++i) {
    chart.marks.push_back({Seconds(job.attempts[i].offset), "restart",
                           "attempt " + std::to_string(i + 1) + ", after " +
                               ShortTime(job.attempts[i].downtime) + " of downtime"});
  }
  return chart;
}

std::string RateSection(const JobFigures& job, const PrefixTotals& main) {
  const Measure measure = HeadlineMeasure(main);
  TimeChart chart = NewChart(job, "Rate of " + main.name + ", in " + measure.name() + "/s",
                             TimeChart::Kind::kLevels, kWide);
  chart.series = {{"gross", "gross"}, {"net", "net"}};
  for (const Stretch& stretch : job.Stretches(main.name, measure)) {
    const double start = Seconds(stretch.start);
    const double end = Seconds(stretch.end);
    chart.series[0].spans.push_back({start, end, stretch.amount / Seconds(stretch.gross)});
    chart.series[1].spans.push_back({start, end, stretch.amount / Seconds(stretch.net)});
  }
  std::string keys = Key("net", "net") + Key("gross", "gross");
  if (!job.compile_marks.empty()) keys += Key("compile", "a compile begins");
  if (!chart.marks.empty()) keys += Key("restart", "restart");
  for (const CompileMark& mark : job.compile_marks) {
    chart.marks.push_back({Seconds(mark.start), "compile",
                           Count(mark.count, "compile") +
                               (mark.count > 1 ? ", the longest of " : " of ") +
                               ShortTime(mark.longest)});
  }
  return Section(chart.title, Legend(keys) + Draw(chart));
}

std::string TimeSection(const JobFigures& job, const PrefixTotals* main) {
  TimeChart chart = NewChart(job, "Where the time went", TimeChart::Kind::kShares, kWide);
  const Parts totals = PartsOf(job.total, main);
  double whole = 0;
  for (const double part : totals) whole += part;
  if (whole == 0) return "";
  std::string split;
  std::string keys;
  for (std::size_t i = 0; i < totals.size(); ++i) {
    chart.series.push_back({PartName(i), PartStyle(i)});
    if (totals[i] == 0) continue;
    split += "<div class=\"" + PartStyle(i) +
             "\" style=\"width:" + Fixed(100 * totals[i] / whole, 3) + "%\"></div>";
    keys += Key(PartStyle(i),
                PartName(i) + " " + ShortTime(totals[i]) + " (" + Percent(totals[i] / whole) + ")");
  }
  for (const AttemptFigures& attempt : job.attempts) {
    Parts before{};
    double start = Seconds(attempt.offset);
    for (const Snapshot& reading : attempt.readings) {
      const Parts now = PartsOf(reading, main);
      Parts more{};
      double sum = 0;
      for (std::size_t i = 0; i < now.size(); ++i) {
        more[i] = std::max(now[i] - before[i], 0.0);
        sum += more[i];
      }
      if (sum == 0) continue;
      const double end = Seconds(attempt.offset + reading.wall);
      for (std::size_t i = 0; i < now.size(); ++i) {
        chart.series[i].spans.push_back({start, end, more[i] / sum});
      }
      before = now;
      start = end;
    }
  }
  return Section(chart.title,
                 Legend(keys) + "<div class=\"split\">" + split + "</div>" + Draw(chart));
}

std::string StepTimeSection(const PrefixTotals& main) {
  const auto& counts = main.step_buckets;
  std::size_t first = 0;
  std::size_t end = counts.size();
  while (first < end && counts[first] == 0) ++first;
  while (first < end && counts[end - 1] == 0) --end;
  if (first == end) return "";
  std::vector<Bar> bars;
  // An empty bucket on either side shows where the steps end.
  for (std::size_t i = first - (first > 0 ? 1 : 0); i < std::min(end + 1, counts.size()); ++i) {
    const std::string lower = i == 0 ? "0" : ShortTime(kStepBounds[i - 1]);
    const bool open = i == kStepBounds.size();
    const std::string upper = open ? "" : ShortTime(kStepBounds[i]);
    bars.push_back(
        {open ? "> " + lower : "≤ " + upper, static_cast<double>(counts[i]),
         Count(counts[i], "step") + " over " + lower + (open ? "" : ", up to " + upper)});
  }
  const std::string title = "Steps of " + main.name + " by net time";
  return Section(title, DrawBars(title, kHalf, bars));
}

std::string ScalarSection(const JobFigures& job, const std::string& prefix,
                          const std::string& name) {
  TimeChart chart = NewChart(job, name + " of " + prefix, TimeChart::Kind::kPoints, kHalf);
  std::vector<Span>& spans = chart.series.emplace_back(ChartSeries{name, "net"}).spans;
  for (const AttemptFigures& attempt : job.attempts) {
    double start = Seconds(attempt.offset);
    for (const Snapshot& reading : attempt.readings) {
      const double end = Seconds(attempt.offset + reading.wall);
      const PrefixTotals* totals = reading.Find(prefix);
      if (totals != nullptr && totals->scalars.contains(name)) {
        spans.push_back({start, end, totals->scalars.at(name)});
      }
      start = end;
    }
  }
  return Section(chart.title, Draw(chart));
}

}  // namespace

std::string HtmlReport(const JobFigures& job) {
  const Snapshot& total = job.total;
  const PrefixTotals* main = MainPrefix(total);
  std::string out(kHead);
  out += "<title>" + Html(total.identity.run) + " · Steptare</title></head><body>\n";
  out += Header(job) + Cards(total, main) + FindingsSection(job);
  if (main != nullptr) out += RateSection(job, *main);
  out += TimeSection(job, main) + "<div class=\"pair\">";
  if (main != nullptr) out += StepTimeSection(*main);
  std::size_t charts = 0;
  for (const PrefixTotals& prefix : total.prefixes) {
    for (const auto& [name, value] : prefix.scalars) {
      if (++charts <= kMaxScalarCharts) out += ScalarSection(job, prefix.name, name);
    }
  }
  out += "</div>" + Table("Costliest compiles", "compiles", CompileRows(job));
  out += Table("Attempts", "attempts", AttemptRows(job));
  std::string account;
  const std::string text = AccountText(job);
  for (std::size_t start = 0, end = 0; (end = text.find('\n', start)) != text.npos;) {
    account += Html(text.substr(start, end - start)) + "\n";
    start = end + 1;
  }
  out += Section("The account", "<pre>" + account + "</pre>");
  return out + "<footer>Steptare " + std::string(kVersion) +
         ". Net time is gross time less the tare: compiles, checkpoints, preparing and nested "
         "phases. Time axes leave out downtime.</footer></body></html>\n";
}

}  // namespace steptare::reports
