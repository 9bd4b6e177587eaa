#include "views/lines_text.h"

#include <algorithm>
#include <cmath>

#include "account/snapshot/json_writer.h"
#include "base/text/format.h"
#include "base/text/wording.h"
#include "job/findings/rules.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxProfileRows = 10;

}  // namespace

std::vector<Row> LineRows(const Snapshot& job, const Profile& profile, bool in_phases,
                          std::size_t limit) {
  const double all = in_phases ? SecondsInPhases(job) : Seconds(job.wall);
  std::vector<Row> rows = {{in_phases ? "costliest lines" : "outside every phase", "time",
                            in_phases ? "share" : "of wall", "error", "line"}};
  for (const CostlyLine& line : profile.Lines([&](const ChargedStack& stack) {
         return in_phases == (stack.prefix != kNoPrefix || !stack.IsIn(Category::kOther));
       })) {
    if (rows.size() > limit || line.seconds < all / 200) break;
    const std::string calls = CallsText(line);
    rows.push_back(
        {Format("{} {}", line.prefix, line.slot.part.empty() ? line.slot.category : line.slot.part),
         ShortTime(line.seconds), Percent(line.seconds / all),
         "± " + Fixed(100 * line.error / all, 1),
         Format("{}{}{}", LineText(line.at), line.in_worker ? ", in a worker" : "",
                calls.empty() ? "" : ", calls " + calls)});
  }
  return rows.size() > 1 ? rows : std::vector<Row>();
}

std::vector<std::vector<Row>> ProfileTables(const Snapshot& job) {
  std::vector<std::vector<Row>> tables;
  const auto add = [&](const Row& heading, std::initializer_list<const TimeByName*> columns) {
    TimeByName sums;
    for (const TimeByName* column : columns) {
      for (const auto& [name, time] : *column) sums[name] += time;
    }
    if (sums.empty()) return;
    std::vector<Row>& rows = tables.emplace_back(1, heading);
    for (const std::string& name : LargestFirst(sums)) {
      if (rows.size() > kMaxProfileRows) break;
      rows.push_back({"  " + name});
      for (const TimeByName* column : columns)
        rows.back().push_back(column->contains(name) ? ShortTime(column->at(name)) : "-");
    }
  };
  add({"costliest modules, in a step", "forward", "backward"},
      {&job.modules_forward, &job.modules_backward});
  add({"costliest operators, in a step", "time"}, {&job.operators});
  add({"costliest kernels, in a step", "time"}, {&job.kernels});
  return tables;
}

std::string LinesText(const Snapshot& job, std::size_t limit, bool start_up) {
  const Profile profile(job.prefixes);
  std::string out;
  const auto add = [&](const std::string& table) {
    out += (out.empty() || table.empty() ? "" : "\n") + table;
  };
  add(WithLongColumn(LineRows(job, profile, /*in_phases=*/true, limit), "  "));
  if (start_up) add(WithLongColumn(LineRows(job, profile, /*in_phases=*/false, limit / 3), "  "));
  for (const std::vector<Row>& table : ProfileTables(job)) add(AlignColumns(table));
  return out;
}

std::string LinesJson(const Snapshot& job) {
  std::string out = "[";
  for (const CostlyLine& line : Profile(job.prefixes).Lines()) {
    if (out.size() > 1) out += ',';
    JsonObject(out)
        .Add("prefix", line.prefix)
        .Add("category", line.slot.category)
        .Add("part", line.slot.part)
        .Add("file", line.at.file)
        .Add("line", line.at.line)
        .Add("function", line.at.function)
        .Add("seconds", line.seconds)
        .Add("error", line.error)
        .Add("calls", CallsText(line))
        .Add("in_worker", line.in_worker);
  }
  return out + ']';
}

std::vector<std::string> PathOf(const ChargedStack& stack) {
  std::vector<std::string> path = {stack.slot.category};
  if (!stack.slot.part.empty()) path.push_back(stack.slot.part);
  for (const CodeFrame& frame : stack.frames) {
    path.push_back(frame.kind == CodeFrame::kMark ? frame.function
                   : frame.HasLine() ? Format("{} ({}:{})", frame.function, frame.file, frame.line)
                                     : Format("{} ({})", frame.function, frame.file));
  }
  return path;
}

std::string FoldedStacks(const Snapshot& job) {
  const auto plain = [](const std::string& name) {
    std::string text = Printable(name);
    std::ranges::replace(text, ';', ',');
    return text;
  };
  std::string out;
  const Profile profile(job.prefixes);
  for (const ChargedStack& stack : profile.stacks()) {
    out += plain(stack.prefix);
    for (const std::string& name : PathOf(stack)) out += ';' + plain(name);
    out += Format(" {}\n", std::llround(stack.weight.seconds * 1e6));
  }
  return out;
}

}  // namespace steptare::internal
