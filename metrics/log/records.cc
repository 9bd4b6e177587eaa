#include "metrics/log/records.h"

#include <algorithm>
#include <utility>

#include "metrics/text/json_writer.h"

namespace steptare::internal {

static_assert(kStepBounds.size() == 22 && kStepBounds.front() == std::chrono::microseconds(100),
              "the bounds of step_buckets are part of the log's format");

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

void AppendSnapshot(std::string& out, Snapshot snapshot, const Snapshot& before, UnixTime now) {
  const bool end = std::exchange(snapshot.finished, false);
  std::erase_if(snapshot.prefixes, [&](const PrefixTotals& prefix) {
    return !end && std::ranges::count(before.prefixes, prefix) > 0;
  });
  std::erase_if(snapshot.events, [&](const Event& event) {
    return !before.events.empty() && event.number <= before.events.back().number;
  });
  JsonObject object(out);
  object.Add("type", end ? "end" : "snapshot").Add("unix_ns", now.time_since_epoch());
  AddFields(object, snapshot);
  object.Add("prefixes", snapshot.prefixes);
  out += '\n';
}

}  // namespace steptare::internal
