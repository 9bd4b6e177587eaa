#include "metrics/log/records.h"

#include "metrics/text/json_writer.h"

namespace steptare::internal {
namespace {

static_assert(kStepBounds.size() == 22 && kStepBounds.front() == std::chrono::microseconds(100),
              "the bounds of step_buckets are part of the log's format");

void AddWork(JsonObject& object, std::string_view key, const WorkTotals& work) {
  object.Object(key, [&](JsonObject& amounts) {
    for (WorkKind kind : kWorkKinds) amounts.AddIfSet(Name(kind), work[kind]);
  });
}

template <typename Map>
void AddMap(JsonObject& object, std::string_view key, const Map& map) {
  if (map.empty()) return;
  object.Object(key, [&](JsonObject& entries) {
    for (const auto& [name, value] : map) entries.Add(name, value);
  });
}

void AppendPrefix(std::string& out, const PrefixTotals& prefix) {
  JsonObject object(out);
  object.Add("name", prefix.name).Add("gross_ns", prefix.gross);
  object.Object("time_ns", [&](JsonObject& times) {
    for (Category category : kCategories) times.AddIfSet(Name(category), prefix.time[category]);
  });
  object.Add("steps", prefix.steps);
  AddWork(object, "work", prefix.work);
  object.AddIfSet("steady_ns", prefix.steady).AddIfSet("steady_steps", prefix.steady_steps);
  AddWork(object, "steady_work", prefix.steady_work);
  object.AddIfSet("step_sum_ns", prefix.step_sum)
      .AddIfSet("step_buckets", prefix.step_buckets)
      .AddIfSet("device_busy_ns", prefix.device_busy)
      .AddIfSet("device_idle_ns", prefix.device_idle);
  AddMap(object, "compiles", prefix.compiles);
  AddMap(object, "scalars", prefix.scalars);
}

}  // namespace

void AppendHeader(std::string& out, const LogHeader& header) {
  JsonObject(out)
      .Add("type", "header")
      .Add("format", kLogFormat)
      .Add("version", kLogVersion)
      .Add("steptare_version", header.steptare_version)
      .Add("run", header.identity.run)
      .Add("rank", header.identity.rank)
      .Add("world_size", header.identity.world_size)
      .Add("local_rank", header.identity.local_rank)
      .Add("replica", header.identity.replica)
      .Add("start_unix_ns", header.start.time_since_epoch())
      .Add("host", header.host)
      .Add("pid", header.pid)
      .AddIfSet("job_id", header.job_id)
      .AddIfSet("master_port", header.master_port)
      .AddIfSet("restart_count", header.restart_count);
  out += '\n';
}

void AppendTare(std::string& out, const TareRecord& record) {
  const TareEvent& event = record.event;
  JsonObject object(out);
  object.Add("type", "tare")
      .Add("prefix", event.prefix)
      .Add("step", event.step)
      .Add("global_step", event.global_step)
      .Add("category", event.category ? Name(*event.category) : kNestedCategory)
      .AddIfSet("nested_prefix", event.nested_prefix)
      .Add("start_ns", event.start)
      .Add("duration_ns", event.duration)
      .AddIfSet("backend", event.backend)
      .AddIfSet("continued", event.continued)
      .AddIfSet("function", event.details.function)
      .AddIfSet("reason", event.details.reason);
  if (event.details.cache_hit) object.Add("cache_hit", *event.details.cache_hit);
  if (record.pieces != 1) object.Add("pieces", record.pieces);
  out += '\n';
}

void AppendSnapshot(std::string& out, const Snapshot& snapshot, const Snapshot& before,
                    UnixTime now) {
  JsonObject object(out);
  object.Add("type", snapshot.finished ? "end" : "snapshot")
      .Add("unix_ns", now.time_since_epoch())
      .Add("wall_ns", snapshot.wall)
      .AddIfSet("pending_ns", snapshot.pending)
      .AddIfSet("last_step_age_ns", snapshot.last_step_age)
      .AddIfSet("first_step", snapshot.first_step)
      .Add("global_step", snapshot.global_step)
      .AddIfSet("background_compile_ns", snapshot.background_compile)
      .AddIfSet("late_compile_ns", snapshot.late_compile)
      .AddIfSet("compiling", snapshot.compiling)
      .AddIfSet("recompile_limit_reached", snapshot.recompile_limit_reached);
  if (snapshot.global_step_prefix != "train") {
    object.Add("global_step_prefix", snapshot.global_step_prefix);
  }
  if (snapshot.total_steps) object.Add("total_steps", *snapshot.total_steps);
  if (snapshot.peak_flops_per_second) {
    object.Add("peak_flops_per_second", *snapshot.peak_flops_per_second);
  }
  object.Object("detectors", [&](JsonObject& detectors) {
    for (const auto& [name, quality] : snapshot.detectors) detectors.Add(name, Name(quality));
  });
  object.Object("errors", [&](JsonObject& errors) {
    for (std::size_t i = 0; i < kErrorKindNames.size(); ++i) {
      errors.AddIfSet(kErrorKindNames[i], snapshot.errors.at(i));
    }
  });
  object.Raw("prefixes", [&] {
    out += '[';
    for (const PrefixTotals& prefix : snapshot.prefixes) {
      const PrefixTotals* earlier = before.Find(prefix.name);
      if (!snapshot.finished && earlier != nullptr && *earlier == prefix) continue;
      if (out.back() != '[') out += ',';
      AppendPrefix(out, prefix);
    }
    out += ']';
  });
  out += '\n';
}

}  // namespace steptare::internal
