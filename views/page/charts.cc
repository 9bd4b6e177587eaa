#include "views/page/charts.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "base/text/format.h"
#include "base/text/wording.h"
#include "views/page/html.h"
#include "views/report.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxScalarCharts = 6;
constexpr std::size_t kPartColours = 7;
constexpr double kLongestLag = 3.5;  // In seconds, of merged ranks behind rank 0.

// The parts of wall time: the categories, net ones first; then the net time of phases other than
// the main one, such as an evaluation; then that outside every phase; and a stall that never ended.
constexpr std::array kParts = {Category::kStep,    Category::kDataWait,   Category::kOther,
                               Category::kCompile, Category::kCheckpoint, Category::kPrepare};
constexpr std::size_t kOtherPhases = kParts.size();
constexpr std::size_t kOutsidePhases = kParts.size() + 1;
constexpr std::size_t kStalled = kParts.size() + 2;

std::vector<double> PartsOf(const Snapshot& snapshot, const PrefixTotals* main) {
  std::vector<double> parts(kStalled + 1);
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    for (std::size_t i = 0; i < kParts.size(); ++i) {
      std::size_t part = i;
      if (!IsTare(kParts[i]) && main != nullptr && prefix.name != main->name) part = kOtherPhases;
      if (!IsTare(kParts[i]) && prefix.name == kNoPrefix) part = kOutsidePhases;
      parts[part] += Seconds(prefix.time[kParts[i]]);
    }
  }
  if (!snapshot.finished || !snapshot.stalled || !snapshot.wait) return parts;
  // A loop that is inferred cannot book a step that never ended.
  const Duration waited = snapshot.wait->prefix == kNoPrefix ? Duration{} : snapshot.wait->waited;
  const double unbooked = std::max(Seconds(snapshot.last_step_age), Seconds(waited));
  if (waited > Duration::zero() && parts[kOutsidePhases] >= Seconds(waited))
    parts[kOutsidePhases] -= parts[kStalled] = std::min(unbooked, parts[kOutsidePhases]);
  return parts;
}

std::vector<Row> ResourceRows(const Snapshot& total) {
  std::vector<Row> rows = {{"resource", "use"}};
  for (const auto& [kind, bytes] : total.memory) rows.push_back({"memory: " + kind, Bytes(bytes)});
  if (total.peak_memory) rows.push_back({"memory: peak", Bytes(*total.peak_memory)});
  for (const auto& [state, time] : total.cpu) rows.push_back({"CPU: " + state, ShortTime(time)});
  if (total.threads && total.cores)
    rows.push_back(
        {"threads", Format("{} on {} cores", Rounded(*total.threads), Rounded(*total.cores))});
  for (const auto& [source, bytes] : total.read_bytes)
    rows.push_back({"read: " + source, Bytes(bytes)});
  for (const auto& [device, share] : total.device_utilization) {
    std::string text = Percent(share) + " busy";
    if (total.device_watts.contains(device))
      text += ", " + Rounded(total.device_watts.at(device)) + " W";
    if (total.device_throttled.contains(device) && total.device_throttled.at(device) > 0)
      text += ", throttled";
    rows.push_back({"device " + device, text});
  }
  return rows;
}

}  // namespace

Charts::Charts(const Job& job, std::optional<double> range)
    : job_(job),
      main_(MainPrefix(job.total)),
      from_(range ? std::max(Seconds(job.total.wall) - *range, 0.0) : 0) {}

TimeChart Charts::NewChart(std::string title, TimeChart::Kind kind) const {
  TimeChart chart{std::move(title), kind, from_, Seconds(job_.total.wall)};
  for (std::size_t i = 1; i < job_.attempts.size(); ++i) {
    chart.marks.push_back(
        {Seconds(job_.attempts[i].offset), "restart",
         Format("attempt {}, after {} of downtime", i + 1, ShortTime(job_.attempts[i].downtime))});
  }
  return chart;
}

template <typename Visit>
void Charts::ForEachReading(const Visit& visit) const {
  for (const AttemptFigures& attempt : job_.attempts) {
    const Snapshot* before = nullptr;
    for (const Snapshot& reading : attempt.readings) {
      const double end = Seconds(attempt.offset + reading.wall);
      if (end > from_)
        visit(Seconds(attempt.offset + (before != nullptr ? before->wall : Duration{})), end,
              before, reading);
      before = &reading;
    }
  }
}

std::vector<Span> Charts::Rates(const Measure& measure, Basis basis) const {
  std::vector<Span> spans;
  for (const Stretch& stretch : job_.Stretches(main_->name, measure)) {
    if (Seconds(stretch.end) <= from_) continue;
    spans.push_back(
        {Seconds(stretch.start), Seconds(stretch.end),
         stretch.amount / Seconds(basis == Basis::kGross ? stretch.gross : stretch.net)});
  }
  const double wall = Seconds(job_.total.wall);
  if (job_.total.stalled) spans.push_back({spans.empty() ? from_ : spans.back().end, wall, 0});
  return spans;
}

std::string Charts::Rate() const {
  if (main_ == nullptr) return "";
  const Measure measure = HeadlineMeasure(*main_);
  TimeChart chart = NewChart(Format("Rate of {}, in {}/s", main_->name, measure.name()),
                             TimeChart::Kind::kLevels);
  chart.series = {{"gross", "gross", Rates(measure, Basis::kGross)},
                  {"net", "net", Rates(measure, Basis::kNet)}};
  std::string keys = Key("net", "net") + Key("gross", "gross");
  if (!chart.marks.empty()) keys += Key("restart", "restart");
  std::set<std::string> kinds;
  for (const Mark& mark : job_.marks) {
    if (kinds.insert(mark.kind).second)
      keys += Key(mark.kind, mark.kind == "stall" ? "a stall" : "a " + mark.kind + " begins");
    const std::string time =
        (mark.count > 1 ? ", the longest of " : " of ") + ShortTime(mark.longest);
    chart.marks.push_back({Seconds(mark.start), mark.kind,
                           Count(mark.count, mark.kind) + (mark.kind == "stall" ? "" : time)});
  }
  if (main_->DoubtsRateOf(measure.name())) keys += "<span>? in doubt: see the findings</span>";
  return Section(chart.title, Legend(keys) + Draw(chart));
}

std::string Charts::Shares(TimeChart chart, bool has_outside, const Amounts& of) const {
  std::vector<double> totals =
      from_ == 0 ? of(job_.total) : std::vector<double>(chart.series.size());
  double drawn = 0;
  bool has_begun = false;
  const auto draw = [&](double until, const std::vector<double>& seconds) {
    const double sum = std::reduce(seconds.begin(), seconds.end());
    for (std::size_t i = 0; i < seconds.size() && sum > 0 && until > drawn; ++i)
      chart.series[i].spans.push_back({drawn, until, seconds[i] / sum});
    drawn = std::max(drawn, until);
  };
  const auto only = [&](std::size_t part) {
    std::vector<double> seconds(chart.series.size());
    if (has_outside) seconds[part] = 1;
    return seconds;
  };
  // Time may be booked long after it was spent, and that outside phases last of all. So the time in
  // phases is drawn up to their latest step, and what it leaves of a long gap lay outside.
  ForEachReading([&](double start, double end, const Snapshot* before, const Snapshot& reading) {
    if (before == nullptr || !has_begun) drawn = start;
    has_begun = true;
    const auto added = [&](const auto& amounts) {
      std::vector<double> more = amounts(reading);
      const std::vector<double> known = amounts(before != nullptr ? *before : Snapshot());
      for (std::size_t i = 0; i < more.size(); ++i) more[i] = std::max(more[i] - known[i], 0.0);
      return more;
    };
    std::vector<double> more = added(of);
    for (std::size_t i = 0; i < more.size() && from_ > 0; ++i) totals[i] += more[i];
    const std::vector<double> parts = added([&](auto& at) { return PartsOf(at, main_); });
    const double busy = std::reduce(parts.begin(), parts.begin() + kOutsidePhases);
    const double until =
        end - parts[kStalled] - Seconds(std::min(reading.pending, reading.last_step_age));
    if (busy == 0 && !reading.finished && end < chart.to) return;
    const double gap_end = busy == 0 ? until : std::min(start, until - busy);
    if (gap_end - drawn > kLongestLag || parts[kOutsidePhases] > 0)
      draw(gap_end, only(kOutsidePhases));
    if (has_outside) {
      more[kOutsidePhases] = std::clamp(until - drawn - busy, 0.0, more[kOutsidePhases]);
      more[kStalled] = 0;
    }
    draw(until, more);
    if (parts[kStalled] > 0) draw(end, only(kStalled));
  });
  const double whole = std::reduce(totals.begin(), totals.end());
  if (whole == 0) return "";
  std::string split;
  std::string keys;
  for (std::size_t i = 0; i < totals.size(); ++i) {
    const ChartSeries& series = chart.series[i];
    if (totals[i] == 0) continue;
    split += Format("<div class=\"{}\" style=\"width:{}%\"></div>", series.style,
                    Fixed(100 * totals[i] / whole, 3));
    keys += Key(series.style, Format("{} {} ({})", series.name, ShortTime(totals[i]),
                                     Percent(totals[i] / whole)));
  }
  return Section(chart.title,
                 Format("{}<div class=\"split\">{}</div>{}", Legend(keys), split, Draw(chart)));
}

std::string Charts::Time() const {
  TimeChart chart = NewChart("Where the time went", TimeChart::Kind::kShares);
  for (const Category part : kParts)
    chart.series.push_back({std::string(Name(part)), std::string(Name(part))});
  chart.series.insert(
      chart.series.end(),
      {{"other phases", "phases"}, {"outside phases", "none"}, {"stalled", "stalled"}});
  return Shares(std::move(chart), /*has_outside=*/true,
                [&](const Snapshot& reading) { return PartsOf(reading, main_); });
}

std::string Charts::StepParts() const {
  if (main_ == nullptr || main_->parts.empty()) return "";
  TimeChart chart = NewChart("Parts of the steps of " + main_->name, TimeChart::Kind::kShares);
  std::vector<std::string> names = LargestFirst(main_->parts);
  std::erase(names, kRestPart);
  const bool cut = names.size() > kPartColours;
  if (cut) names.resize(kPartColours);
  std::ranges::sort(names);  // So that the colours stay while the page refreshes.
  for (const std::string& name : names)
    chart.series.push_back({name, "c" + std::to_string(chart.series.size())});
  chart.series.push_back({cut ? "all else" : "rest", "rest"});
  return Shares(std::move(chart), /*has_outside=*/false, [&](const Snapshot& reading) {
    std::vector<double> seconds(names.size() + 1);
    const PrefixTotals* own = reading.Find(main_->name);
    if (own == nullptr) return seconds;
    Duration rest = own->time[Category::kStep];
    for (const auto& [name, time] : own->parts) {
      const auto found = std::ranges::find(names, name);
      if (found == names.end()) continue;
      seconds[found - names.begin()] = Seconds(time);
      rest -= time;
    }
    seconds.back() = Seconds(rest);
    return seconds;
  });
}

std::string Charts::StepTimes() const {
  if (main_ == nullptr) return "";
  const PrefixTotals& main = *main_;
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
  std::string quantiles;
  for (const int percent : {50, 90, 99}) {
    if (const auto time = main.StepTime(percent / 100.0))
      quantiles += Format("<span>p{} {}</span>", percent, RoughTime(*time));
  }
  return Section(title, Legend(quantiles) + DrawBars(title, bars) + Table(SlowestRows(job_)));
}

std::string Charts::Resources() const {
  TimeChart memory = NewChart("Memory, in bytes", TimeChart::Kind::kLevels);
  TimeChart cpu = NewChart("CPU, in cores", TimeChart::Kind::kLevels);
  memory.series = {{"process", "c0"}, {"workers", "c1"}, {"device", "c2"}};
  cpu.series = {{"running", "c0"}, {"waiting", "c1"}, {"throttled", "c5"}};
  ForEachReading([&](double start, double end, const Snapshot* before, const Snapshot& reading) {
    for (ChartSeries& series : memory.series) {
      if (reading.memory.contains(series.name))
        series.spans.push_back({start, end, reading.memory.at(series.name)});
    }
    for (ChartSeries& series : cpu.series) {
      const auto of = [&](const Snapshot& at) { return Seconds(at.cpu.at(series.name)); };
      if (before != nullptr && before->cpu.contains(series.name) &&
          reading.cpu.contains(series.name) && end - start > 0.5)
        series.spans.push_back({start, end, (of(reading) - of(*before)) / (end - start)});
    }
  });
  std::string out;
  for (TimeChart* chart : {&memory, &cpu}) {
    std::erase_if(chart->series, [](const ChartSeries& series) { return series.spans.empty(); });
    std::string keys;
    for (const ChartSeries& series : chart->series) keys += Key(series.style, series.name);
    if (!keys.empty())
      out += Section(chart->title + (job_.HasRanks() ? ", of the lowest rank" : ""),
                     Legend(keys) + Draw(*chart));
  }
  return out + Section("Resources", Table(ResourceRows(job_.total)));
}

std::vector<Span> Charts::Scalar(const std::string& prefix, const std::string& name) const {
  std::vector<Span> spans;
  ForEachReading([&](double start, double end, const Snapshot*, const Snapshot& reading) {
    const PrefixTotals* totals = reading.Find(prefix);
    if (totals != nullptr && totals->scalars.contains(name))
      spans.push_back({start, end, totals->scalars.at(name)});
  });
  return spans;
}

std::string Charts::Scalars() const {
  std::string out;
  std::vector<Row> rest = {{"prefix", "scalar", "latest"}};
  std::size_t charts = 0;
  for (const bool loss : {true, false}) {
    for (const PrefixTotals& prefix : job_.total.prefixes) {
      for (const auto& [name, value] : prefix.scalars) {
        if ((name == "loss") != loss) continue;
        if (++charts > kMaxScalarCharts) {
          rest.push_back({prefix.name, name, Rounded(value)});
          continue;
        }
        TimeChart chart = NewChart(name + " of " + prefix.name, TimeChart::Kind::kPoints);
        chart.series = {{name, "net", Scalar(prefix.name, name)}};
        out += Section(chart.title, Legend("latest " + Rounded(value)) + Draw(chart));
      }
    }
  }
  return out + Section("More scalars", Table(rest), /*folded=*/true);
}

}  // namespace steptare::internal
