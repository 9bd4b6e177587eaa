// The service's own pages: the list of runs, and two runs over each other.
#include <algorithm>
#include <cctype>
#include <set>

#include "views/page/charts.h"
#include "views/page/html.h"
#include "views/page/page.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kRunsPerPage = 100;
constexpr const char* kBack = R"(<p><a href="?">← All runs</a></p>)";

std::string Lowered(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

// Each word must be in the name, the state or the code of a finding.
bool Matches(const Overview& run, const std::string& search) {
  std::string text = run.id + " " + run.state;
  for (const Finding& finding : run.findings) text += " " + finding.code;
  text = Lowered(text);
  for (std::size_t start = 0, end = 0; start < search.size(); start = end + 1) {
    end = std::min(search.find(' ', start), search.size());
    if (text.find(search.substr(start, end - start)) == text.npos) return false;
  }
  return true;
}

std::string Heading(const char* title, const std::string& column, const ListOptions& options) {
  const bool up = options.sort == column;
  const bool down = options.sort == "-" + column;
  return std::string("<th") + (up ? " aria-sort=\"ascending\"" : "") +
         (down ? " aria-sort=\"descending\"" : "") + "><a href=\"" +
         Href({{"q", options.search}, {"sort", up ? "-" + column : column}}) + "\">" + title +
         (up ? " ▲" : "") + (down ? " ▼" : "") + "</a></th>";
}

std::string RunRow(const Overview& run) {
  const std::string href = Href({{"run", run.id}});
  const auto cell = [](const std::string& text) { return "<td>" + Html(text) + "</td>"; };
  return "<tr id=\"" + href.substr(1) + R"("><td><input type="checkbox" name="run" value=")" +
         Html(run.id) + "\" aria-label=\"choose " + Html(run.id) + "\"></td><td><a href=\"" + href +
         "\">" + Html(run.id) + "</a></td><td title=\"" + Html(run.detail) + "\">" +
         Badge(run.state) + "</td>" + cell(run.RateText()) + cell(run.ProgressText()) +
         cell(run.seconds_left ? ShortTime(std::round(*run.seconds_left)) : "") +
         cell(run.FindingText()) + cell(Count(run.ranks)) + cell(ShortTime(run.wall)) +
         cell(FormatTime(run.start, "%Y-%m-%d %H:%M")) + "</tr>";
}

std::vector<Row> SideBySide(const std::array<const Listed*, 2>& pair,
                            const std::array<Job, 2>& jobs) {
  std::vector<Row> rows = {{"", pair[0]->id, pair[1]->id}};
  const auto set = [&](const std::string& label, std::size_t side, std::string text) {
    auto row = std::ranges::find(rows, label, [](const Row& of) { return of[0]; });
    if (row == rows.end()) row = rows.insert(row, {label, "-", "-"});
    (*row)[side + 1] = std::move(text);
  };
  for (std::size_t side = 0; side < 2; ++side) {
    const Snapshot& total = jobs[side].total;
    const Overview run = OverviewOf(pair[side]->figures);
    set("outcome", side, run.state);
    set("global step", side, run.ProgressText());
    set("wall time", side, ShortTime(run.wall));
    set("top finding", side, run.FindingText());
    for (const auto& [key, value] : total.setup) {
      const auto& other = jobs[1 - side].total.setup;
      if (!other.contains(key) || other.at(key) != value)
        set("set-up: " + key, side, ValidUtf8(value, 80));
    }
    const PrefixTotals* main = MainPrefix(total);
    if (main == nullptr || main->steps == 0) continue;
    set("net " + run.unit + "/s", side,
        (run.in_doubt ? "?" : "") + Rounded(*HeadlineMeasure(*main).Rate(*main)));
    set("data_wait, a step", side, ShortTime(main->time[Category::kDataWait] / main->steps));
    set("step, a step", side, ShortTime(main->time[Category::kStep] / main->steps));
    for (const auto& [part, time] : main->Parts())
      set("part " + part + ", a step", side, ShortTime(time / main->steps));
  }
  return rows;
}

}  // namespace

void SortRuns(std::vector<const Overview*>& runs, std::string_view by) {
  const auto urgency = [](const Overview* run) {
    return std::tuple(run->state == "stalled", run->IsLive(), run->start);
  };
  std::ranges::stable_sort(runs, std::greater(), urgency);
  const bool down = by.starts_with('-');
  if (down) by.remove_prefix(1);
  const auto key = [&](const Overview* run) -> std::pair<std::string_view, double> {
    if (by == "name") return {run->name, 0};
    if (by == "outcome") return {run->state, 0};
    if (by == "rate") return {"", run->rate.value_or(-1)};
    if (by == "progress") return {"", run->global_step};
    if (by == "left") return {"", run->seconds_left.value_or(-1)};
    if (by == "finding") return {"", run->findings.empty() ? 0 : run->findings.front().speedup};
    if (by == "ranks") return {"", run->ranks};
    if (by == "wall") return {"", run->wall};
    return {"", by == "started" ? Seconds(run->start.time_since_epoch()) : 0};
  };
  std::ranges::stable_sort(
      runs, [&](auto* a, auto* b) { return down ? key(b) < key(a) : key(a) < key(b); });
}

std::string ListPage(std::vector<const Overview*> runs, const ListOptions& options) {
  std::map<std::string, std::int64_t> states;
  for (const Overview* run : runs) ++states[run->state];
  std::string facts = Count(std::ssize(runs), "run");
  for (const auto& [state, count] : states) facts += " · " + Count(count) + " " + state;
  const std::string search = Lowered(options.search);
  if (!search.empty())
    std::erase_if(runs, [&](const Overview* run) { return !Matches(*run, search); });
  SortRuns(runs, options.sort);
  const std::size_t pages = (runs.size() + kRunsPerPage - 1) / kRunsPerPage;
  const std::size_t page = std::min(options.page, std::max<std::size_t>(pages, 1) - 1);
  std::string out =
      "<header><h1>Runs</h1><p class=\"facts\">" + facts +
      R"(</p></header><div class="tools"><input type="search" name="q" form="search" aria-label="Search" placeholder="Search names, outcomes and findings" value=")" +
      Html(options.search) +
      R"("><button form="chosen">Lay two over each other</button></div><form id="search"></form>)"
      R"(<section><form id="chosen" class="scroll"><table class="runs"><thead><tr><th></th>)";
  for (const auto& [title, column] : {std::pair("run", "name"),
                                      {"outcome", "outcome"},
                                      {"net rate", "rate"},
                                      {"global step", "progress"},
                                      {"left", "left"},
                                      {"top finding", "finding"},
                                      {"ranks", "ranks"},
                                      {"wall time", "wall"},
                                      {"started, UTC", "started"}}) {
    out += Heading(title, column, options);
  }
  out += "</tr></thead><tbody>";
  for (std::size_t i = page * kRunsPerPage; i < std::min(runs.size(), (page + 1) * kRunsPerPage);
       ++i)
    out += RunRow(*runs[i]);
  out += "</tbody></table></form>";
  if (runs.empty())
    out +=
        states.empty()
            ? "<p>No run log yet. Start a job with STEPTARE_LOG_DIR set to one of the folders.</p>"
            : "<p>No run matches.</p>";
  const auto link = [&](std::size_t to, const char* text) {
    return "<a href=\"" +
           Href({{"q", options.search}, {"sort", options.sort}, {"page", std::to_string(to)}}) +
           "\">" + text + "</a>";
  };
  if (pages > 1) {
    out += "<nav aria-label=\"Pages\">" + (page > 0 ? link(page - 1, "← Previous") : "") + "Page " +
           std::to_string(page + 1) + " of " + std::to_string(pages) +
           (page + 1 < pages ? link(page + 1, "Next →") : "") + "</nav>";
  }
  return Document("Runs", out + "</section>", options.nonce);
}

std::string OverlayPage(const Listed& first, const Listed& second, const std::string& nonce) {
  const std::array<Job, 2> jobs = {Folded(first.figures), Folded(second.figures)};
  const std::array<Charts, 2> charts = {Charts(jobs[0], std::nullopt),
                                        Charts(jobs[1], std::nullopt)};
  const auto chart = [&](const std::string& title, TimeChart::Kind kind, const auto& spans) {
    const TimeChart both{title,
                         kind,
                         0,
                         Seconds(std::max(jobs[0].total.wall, jobs[1].total.wall)),
                         {{first.id, "c0", spans(0)}, {second.id, "c1", spans(1)}}};
    return Section(title, Legend(Key("c0", first.id) + Key("c1", second.id)) + Draw(both));
  };
  const auto link = [](const Listed& run) {
    return "<a href=\"" + Href({{"run", run.id}}) + "\">" + Html(run.id) + "</a>";
  };
  std::string out = std::string("<header>") + kBack + "<h1>" + link(first) + " and " +
                    link(second) + "</h1></header>";
  const std::array<const PrefixTotals*, 2> mains = {MainPrefix(jobs[0].total),
                                                    MainPrefix(jobs[1].total)};
  if (mains[0] != nullptr && mains[1] != nullptr) {
    for (const Measure& measure : Measures(*mains[0])) {
      if (!measure.Rate(*mains[1])) continue;
      out += chart("Net rate, in " + measure.name() + "/s", TimeChart::Kind::kLevels,
                   [&](std::size_t side) { return charts[side].Rates(measure, Basis::kNet); });
      break;
    }
    std::string scalars;
    for (std::size_t shown = 0; const auto& scalar : mains[0]->scalars) {
      const std::string& name = scalar.first;
      if (!mains[1]->scalars.contains(name) || (name != "loss" && ++shown > 5)) continue;
      scalars +=
          chart(name + " of " + mains[0]->name, TimeChart::Kind::kPoints,
                [&](std::size_t side) { return charts[side].Scalar(mains[side]->name, name); });
    }
    out += "<div class=\"pair\">" + scalars + "</div>";
  }
  out += Section("Side by side", Table(SideBySide({&first, &second}, jobs)) +
                                     "<p class=\"facts\">One run a side cannot tell a change from "
                                     "chance: steptare compare takes repeats.</p>");
  return Document(first.id + " and " + second.id, out, nonce);
}

std::string MessagePage(const std::string& title, const std::string& text,
                        const std::string& nonce) {
  return Document(title,
                  std::string("<header>") + kBack + "<h1>" + Html(title) +
                      "</h1><p class=\"alarm\">" + Html(text) + "</p></header>",
                  nonce);
}

}  // namespace steptare::internal
