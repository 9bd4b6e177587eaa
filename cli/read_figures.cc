#include "cli/read_figures.h"

#include <algorithm>

#include "metrics/log/reading/replay.h"

namespace steptare::reports {
namespace {

constexpr int kReadings = 240;
constexpr int kCompileMarks = 300;

void Mark(Duration start, Duration duration, Duration wall, std::vector<CompileMark>& marks) {
  if (start > wall) return;
  CompileMark& mark = marks[start / (wall / kCompileMarks + Duration(1))];
  if (mark.count++ == 0 || duration > mark.longest) mark = {start, duration, mark.count};
}

}  // namespace

JobFigures ReadFigures(const Job& job, const Warn& warn) {
  JobFigures figures;
  figures.compile_marks.resize(kCompileMarks);
  const Duration wall = job.Wall();
  std::vector<Snapshot> totals;
  Duration offset{};
  std::int64_t furthest_step = 0;
  internal::UnixTime silent_since;
  for (const internal::Attempt& attempt : job.attempts) {
    AttemptFigures& own = figures.attempts.emplace_back();
    own.start = attempt.Start();
    own.offset = offset;
    const auto on_tare = [&](std::size_t log, const internal::TareRecord& record) {
      figures.compiles.Add(record, static_cast<int>(figures.attempts.size()),
                           attempt.logs[log].header.identity.rank);
      if (record.event.category != Category::kCompile || record.event.continued) return;
      Mark(offset + record.event.start, record.event.duration, wall, figures.compile_marks);
    };
    const auto on_job = [&](const Snapshot& reading) {
      // The replay goes by the calendar, which can jump, so the number is bounded here.
      if (own.readings.size() == 2 * kReadings) own.readings.pop_back();
      own.readings.push_back(reading);
      own.readings.back().world = nullptr;
    };
    const Snapshot& last = totals.emplace_back(internal::Replay(
        attempt, {.every = wall / kReadings, .warn = warn, .on_tare = on_tare, .on_job = on_job}));
    figures.compiles.EndAttempt();
    own.world = last.world;
    offset += attempt.lead().wall;
    if (totals.size() > 1) {
      own.downtime = std::max(own.start - silent_since, Duration{});
      own.repeated_steps =
          std::max<std::int64_t>(0, std::min(furthest_step, last.global_step) - last.first_step);
      own.unlogged_steps = std::max<std::int64_t>(0, last.first_step - furthest_step);
    }
    furthest_step = std::max(furthest_step, last.global_step);
    silent_since = std::max(silent_since, attempt.LastWrite());
  }
  figures.total = internal::JoinAttempts(totals);
  std::erase_if(figures.compile_marks, [](const CompileMark& mark) { return mark.count == 0; });
  return figures;
}

}  // namespace steptare::reports
