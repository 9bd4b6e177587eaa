#include "steptare/bench_report.h"

#include <algorithm>
#include <ostream>
#include <ranges>
#include <set>

#include "base/text/format.h"
#include "base/text/wording.h"
#include "views/table.h"

namespace steptare {
namespace {

constexpr int kRecompilesShown = 3;

using internal::Count;

std::string Milliseconds(Duration time) { return Rounded(Seconds(time) * 1e3); }

std::string CompileCell(const std::optional<Duration>& time) {
  return time ? Fixed(Seconds(*time), 3) : "-";
}

std::string PaybackCell(const std::optional<Payback>& payback) {
  if (!payback) return "-";
  return payback->steps ? Count(*payback->steps) : "never";
}

std::string MemoryCell(const std::vector<PeakMemory>& ranks) {
  std::string cell;
  for (const PeakMemory& peak : ranks) {
    const auto bytes = static_cast<double>(peak.device_bytes.value_or(peak.host_bytes));
    cell += (cell.empty() ? "" : " ") + Fixed(bytes / (1 << 20), 0);
  }
  return cell;
}

Row StepRow(const BenchResult& result) {
  Row row = {Name(result.bench_case), Count(result.batch_size), Count(result.timed_steps)};
  if (const auto& steady = result.steady) {
    const auto& interval = steady->interval;
    row.insert(row.end(),
               {Milliseconds(steady->median),
                interval ? Milliseconds(interval->low) + "-" + Milliseconds(interval->high) : "-",
                Milliseconds(steady->p90), Milliseconds(steady->p99)});
  } else {
    row.insert(row.end(), 4, "-");
  }
  row.push_back(result.samples_per_second ? Rounded(*result.samples_per_second) : "-");
  row.push_back(MemoryCell(result.peak_memory));
  return row;
}

Row CompileRow(const BenchResult& result) {
  return {Name(result.bench_case),          CompileCell(result.cold_compile),
          CompileCell(result.warm_compile), PaybackCell(result.cold_payback),
          PaybackCell(result.warm_payback), Count(std::ssize(result.recompiles))};
}

std::string Remarks(const BenchResult& result) {
  std::string text;
  const auto add = [&](const std::string& remark) {
    text += Name(result.bench_case) + ": " + Printable(remark) + "\n";
  };
  if (result.failure) add("FAILED: " + result.failure->message);
  for (const std::string& warning : result.warnings) add(warning);
  for (const auto& [rank, step, duration, details] :
       result.recompiles | std::views::take(kRecompilesShown)) {
    const std::string& reason = details.reason;
    add(Format("rank {} recompiled for {} s in timed step {}{}", rank, CompileCell(duration),
               Count(step), reason.empty() ? "" : ": " + reason.substr(0, reason.find('\n'))));
  }
  const auto hidden = std::ssize(result.recompiles) - kRecompilesShown;
  if (hidden > 0) add(Format("{} more recompiles are in the JSON", hidden));
  return text;
}

}  // namespace

int BenchReport::ExitStatus() const {
  if (std::ranges::none_of(results, [](auto& one) { return one.failure.has_value(); })) return 0;
  const auto bad_input = [](const BenchResult& result) {
    return result.failure && result.failure->cause != BenchFailure::Cause::kCase;
  };
  return std::ranges::all_of(results, bad_input) ? 2 : 1;
}

std::string BenchReport::Table() const {
  std::vector<Row> steps = {{"steady step", "batch", "steps", "median ms", "95% interval", "p90 ms",
                             "p99 ms", "net samples/s", "peak MiB"}};
  std::vector<Row> compiles = {
      {"compile", "cold s", "warm s", "pays back: cold", "warm", "recompiles"}};
  std::set<std::string> places;
  std::string remarks;
  for (const BenchResult& result : results) {
    remarks += Remarks(result);
    if (result.failure) continue;
    steps.push_back(StepRow(result));
    if (result.bench_case.mode != BenchMode::kEager || !result.recompiles.empty() ||
        result.cold_compile > Duration::zero()) {
      compiles.push_back(CompileRow(result));
    }
    const int ranks = result.bench_case.world_size;
    places.insert((ranks > 1 ? std::to_string(ranks) + " ranks on " : "") + result.device +
                  " with " + Count(result.threads, "thread") + (ranks > 1 ? " each" : ""));
  }
  std::string text = Printable(name);
  for (const std::string& place : places) {
    text += (place == *places.begin() ? ": " : "; ") + Printable(place);
  }
  text += "\n";
  if (steps.size() > 1) text += "\n" + AlignColumns(steps);
  if (compiles.size() > 1) text += "\n" + AlignColumns(compiles);
  return remarks.empty() ? text : text + "\n" + remarks;
}

std::ostream& operator<<(std::ostream& out, const BenchReport& report) {
  return out << report.Table();
}

}  // namespace steptare
