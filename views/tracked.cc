#include "views/tracked.h"

#include <algorithm>

#include "job/chronicle.h"
#include "job/overview.h"

namespace steptare::internal {

std::optional<TrackedPoint> TrackedPoints::Next(const Snapshot& own, bool last) {
  if (!last && own.wall < due_) return std::nullopt;
  const Job job = JobOf(own);
  const std::int64_t step = job.total.global_step;
  const PrefixTotals* trains = job.total.Find(job.total.global_step_prefix);
  if (trains == nullptr || trains->steps == 0 || (step_ == step && !own.finished))
    return std::nullopt;
  step_ = step;
  due_ = own.wall +
         std::clamp<Duration>(own.wall / 100, std::chrono::seconds(1), std::chrono::seconds(30));
  const std::map<std::string, double> all = ReportValues(job);
  TrackedPoint point{step};
  const auto take = [&](const std::string& key) {
    for (const std::string& each : {key, key + "_doubt"}) {
      if (all.contains(each)) point.values["steptare/" + each] = all.at(each);
    }
  };
  const std::string lead = trains->name + "_";
  for (const Measure& measure : Measures(*trains)) {
    for (const char* basis : {"", "gross_"}) take(lead + basis + measure.name() + "_per_second");
  }
  for (const char* key :
       {"jit_compilation_time", "data_wait_time", "mfu", "cost_per_million_tokens"})
    take(lead + key);
  for (const char* key : {"cost", "cost_left", "device_hours"}) take(key);
  return point;
}

}  // namespace steptare::internal
