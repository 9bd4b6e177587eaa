// The service's own pages: the list of runs, and two runs over each other.
#include <algorithm>

#include "base/text/format.h"
#include "views/compare_text.h"
#include "views/listing.h"
#include "views/page/charts.h"
#include "views/page/html.h"
#include "views/page/page.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kRunsPerPage = 100;

std::string Heading(const char* title, const std::string& column, const ListOptions& options) {
  const bool up = options.sort == column;
  const bool down = options.sort == "-" + column;
  return Format("<th{}{}><a href=\"{}\">{}{}{}</a></th>", up ? " aria-sort=\"ascending\"" : "",
                down ? " aria-sort=\"descending\"" : "",
                Href({{"q", options.search}, {"sort", up ? "-" + column : column}}), title,
                up ? " ▲" : "", down ? " ▼" : "");
}

std::string RunRow(const Overview& run) {
  return Format(
      R"(<tr id="run:{0}"><td><input type="checkbox" name="run" value="{0}" aria-label="choose {0}"></td>)"
      R"(<td><a href="{2}" title="{0}">{3}</a></td><td title="{4}">{5}</td><td class="{1}">{6}</td><td>{7}</td>)"
      R"(<td class="{1}">{8}</td><td>{9}</td><td>{10}</td><td>{11}</td><td>{12}</td><td>{13}</td></tr>)",
      Html(run.id), run.IsLive() ? "now" : "", Href({{"run", run.id}}), Html(run.name),
      Html(run.detail), Badge(run.state, run.IsLive()), Html(run.ListedRate()), run.ProgressText(),
      run.seconds_left ? ShortTime(std::round(*run.seconds_left)) : "", Html(run.FindingText()),
      Count(run.ranks), ShortTime(run.wall),
      run.start == UnixTime() ? "" : FormatTime(run.start, "%Y-%m-%d %H:%M:%S"), Html(run.user));
}

// What `steptare compare` says of them.
std::string Verdict(const std::array<Job, 2>& jobs) try {
  const Comparison comparison = Compare({jobs[0]}, {jobs[1]}, "", "");
  std::string tables;
  for (const std::vector<Row>& table : ComparisonTables(comparison)) tables += Table(table, "wrap");
  return Section("Verdict",
                 Format("<p class=\"facts\">The base is {}, and the new run is {}.</p>{}",
                        Html(jobs[0].id), Html(jobs[1].id),
                        Preformatted(VerdictText(comparison), "wrap"))) +
         Section("Side by side", tables);
} catch (const std::runtime_error& error) {
  return Section("Verdict",
                 Format("<p>These runs cannot be compared: {}.</p>", Html(error.what())));
}

}  // namespace

std::string ListPage(std::vector<const Overview*> runs, const ListOptions& options) {
  std::map<std::string, std::int64_t> states;
  for (const Overview* run : runs) ++states[run->state];
  std::string facts = Count(std::ssize(runs), "run");
  for (const auto& [state, count] : states) facts += Format(" · {} {}", Count(count), state);
  KeepMatching(runs, options.search);
  SortRuns(runs, options.sort);
  const std::size_t pages = (runs.size() + kRunsPerPage - 1) / kRunsPerPage;
  const std::size_t page = std::min(options.page, std::max<std::size_t>(pages, 1) - 1);
  std::string out =
      "<header><h1>Runs</h1><p class=\"facts\">" + facts +
      R"( · <a href="?view=hours">device-hours</a></p></header><div class="tools"><input type="search" name="q" form="search" aria-label="Search" placeholder="Search names, users, outcomes, failures and findings" value=")" +
      Html(options.search) +
      R"("><button form="chosen">Compare two runs</button></div><p class="facts" id="ticks" role="status"></p><form id="search">)" +
      (options.sort.empty()
           ? ""
           : R"(<input type="hidden" name="sort" value=")" + Html(options.sort) + "\">") +
      R"(</form>)"
      R"(<section><form id="chosen" class="scroll"><table class="runs"><thead><tr><th></th>)";
  for (const auto& [title, column] : {std::pair("run", "name"),
                                      {"outcome", "outcome"},
                                      {"net rate", "rate"},
                                      {"global step", "progress"},
                                      {"left", "left"},
                                      {"top finding", "finding"},
                                      {"ranks", "ranks"},
                                      {"wall time", "wall"},
                                      {"started, UTC", "started"},
                                      {"user", "user"}}) {
    out += Heading(title, column, options);
  }
  out += "</tr></thead><tbody>";
  for (std::size_t i = page * kRunsPerPage; i < std::min(runs.size(), (page + 1) * kRunsPerPage);
       ++i)
    out += RunRow(*runs[i]);
  out += "</tbody></table></form>";
  if (runs.empty())
    out += states.empty() ? "<p>No run log yet. Start a job with <code>steptare run</code>, or "
                            "with STEPTARE_LOG_DIR set to one of the folders.</p>"
                          : "<p>No run matches.</p>";
  const auto link = [&](std::size_t to, const char* text) {
    return Format(
        "<a href=\"{}\">{}</a>",
        Href({{"q", options.search}, {"sort", options.sort}, {"page", std::to_string(to)}}), text);
  };
  if (pages > 1) {
    out += Format("<nav aria-label=\"Pages\">{}Page {} of {}{}</nav>",
                  page > 0 ? link(page - 1, "← Previous") : "", page + 1, pages,
                  page + 1 < pages ? link(page + 1, "Next →") : "");
  }
  return Document("Runs", out + "</section>", options.nonce);
}

std::string OverlayPage(const Job& first, const Job& second, const std::string& nonce) {
  const std::array<Job, 2> jobs = {Folded(first), Folded(second)};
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
  const auto link = [](const Job& job) {
    const Overview run = OverviewOf(job);
    return Format("<a href=\"{}\">{}</a> {}", Href({{"run", run.id}}), Html(run.id),
                  Badge(run.state, run.IsLive()));
  };
  std::string out = Format("<header>{}<h1>{} and {}</h1></header>{}", kLinkToAllRuns, link(first),
                           link(second), Verdict(jobs));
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
  return Document(first.id + " and " + second.id, out, nonce);
}

std::string MessagePage(const std::string& title, const std::string& text,
                        const std::string& nonce) {
  return Document(title,
                  Format("<header>{}<h1>{}</h1><p class=\"alarm\">{}</p></header>", kLinkToAllRuns,
                         Html(title), Html(text)),
                  nonce);
}

}  // namespace steptare::internal
