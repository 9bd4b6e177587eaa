#include "job/log/records.h"

#include <unistd.h>

#include <bit>
#include <utility>

#include "account/snapshot/json_writer.h"
#include "base/process/environment.h"
#include "base/process/proc.h"
#include "base/text/digest.h"
#include "base/text/format.h"
#include "steptare/version.h"

namespace steptare::internal {
namespace {

constexpr int kLeanValues = 4;

// `before`, with the news of a few of `values`: the loss first.
AmountByName Few(const AmountByName& values, AmountByName before) {
  int room = kLeanValues;
  for (const bool loss : {true, false}) {
    for (const auto& [name, value] : values) {
      if (name.ends_with("loss") == loss && room-- > 0) before[name] = value;
    }
  }
  return before;
}

void DropKnown(AmountByName& values, const AmountByName& before) {
  std::erase_if(values, [&](const auto& entry) {
    const auto known = before.find(entry.first);
    return known != before.end() && std::bit_cast<std::uint64_t>(known->second) ==
                                        std::bit_cast<std::uint64_t>(entry.second);
  });
}

// The first of the variables that has a value. "none" is torchrun's id for a job that has none.
std::string FirstVariable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::string value = ValidUtf8(Variable(name), 256); !value.empty() && value != "none")
      return value;
  }
  return "";
}

}  // namespace

static_assert(kStepBounds.size() == 22 && kStepBounds.front() == std::chrono::microseconds(100),
              "the bounds of step_buckets are part of the log's format");

std::string OwnId(const LogHeader& header) {
  return Format("{}{}{}", header.identity.run, FormatTime(header.start, "-%Y%m%d-%H%M%S-"),
                Digest(Format("{} {} {} {}", header.start.time_since_epoch().count(), header.host,
                              header.pid, header.identity.rank)));
}

std::string FileLead(std::string_view run) {
  std::string name(run.substr(0, 64));
  for (char& c : name) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    if (!plain && (c != '-' || &c == name.data())) c = '_';
  }
  return name + '.';
}

CommandAbove& TheCommand() {
  static CommandAbove& command = *[] {
    const std::string text = Variable("STEPTARE_COMMAND");
    const std::size_t colon = text.find(":/");
    return colon == text.npos ? new CommandAbove
                              : new CommandAbove{text.substr(0, colon), text.substr(colon + 1)};
  }();
  return command;
}

LogHeader HeaderOf(const Identity& identity, UnixTime start) {
  const auto count = [](const char* name) -> std::int64_t {
    return ParseNumber<std::uint32_t>(Variable(name)).value_or(0);
  };
  return {.identity = identity,
          .steptare_version = std::string(kVersion),
          .start = start,
          .host = HostName(),
          .user = ValidUtf8(UserName(), 256),
          .pid = getpid(),
          .parent_pid = getppid(),
          .job_id = FirstVariable({"TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "PMIX_NAMESPACE"}),
          .master_port = FirstVariable({"MASTER_PORT"}),
          .restart_count = count("TORCHELASTIC_RESTART_COUNT") + count("SLURM_RESTART_COUNT"),
          .scheduler_job = FirstVariable({"SLURM_JOB_ID"}),
          .scheduler_restarts = count("SLURM_RESTART_COUNT")};
}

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
      .AddIfSet("user", header.user)
      .Add("pid", header.pid)
      .AddIfSet("parent_pid", header.parent_pid)
      .AddIfSet("job_id", header.job_id)
      .AddIfSet("master_port", header.master_port)
      .AddIfSet("restart_count", header.restart_count)
      .AddIfSet("scheduler_job", header.scheduler_job)
      .AddIfSet("scheduler_restarts", header.scheduler_restarts)
      .AddIfSet("starter", header.starter)
      .AddIfSet("next_part_ns", header.next_part);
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

void AppendSnapshot(std::string& out, Snapshot snapshot, const Snapshot& before, UnixTime now,
                    bool lean) {
  const bool end = std::exchange(snapshot.finished, false);
  std::erase_if(snapshot.events, [&](const Event& event) {
    return !before.events.empty() && event.number <= before.events.back().number;
  });
  if (lean) DropKnown(snapshot.gauges, before.gauges);
  std::string prefixes = "[";
  for (PrefixTotals& prefix : snapshot.prefixes) {
    const PrefixTotals* known = before.Find(prefix.name);
    if (!end && known != nullptr && *known == prefix) continue;
    if (lean && known != nullptr) DropKnown(prefix.scalars, known->scalars);
    if (prefixes.size() > 1) prefixes += ',';
    JsonObject object(prefixes);
    AddFields(object, prefix, known);
  }
  JsonObject object(out);
  object.Add("type", end ? "end" : "snapshot").Add("unix_ns", now.time_since_epoch());
  object.AddIfSet("lean", lean);
  AddFields(object, snapshot, &before);
  object.Add("prefixes", RawJson{prefixes + ']'});
  out += '\n';
}

Snapshot Lean(Snapshot snapshot, const Snapshot& before) {
  CopyFields(before, snapshot, kDetail);
  snapshot.gauges = Few(snapshot.gauges, before.gauges);
  const PrefixTotals unused;
  for (PrefixTotals& prefix : snapshot.prefixes) {
    const PrefixTotals* found = before.Find(prefix.name);
    const PrefixTotals& known = found != nullptr ? *found : unused;
    CopyFields(known, prefix, kDetail);
    prefix.scalars = Few(prefix.scalars, known.scalars);
  }
  return snapshot;
}

void AppendAlive(std::string& out, UnixTime now) {
  JsonObject(out).Add("type", "alive").Add("unix_ns", now.time_since_epoch());
  out += '\n';
}

void AppendOutcome(std::string& out, const Snapshot& snapshot) {
  JsonObject(out)
      .Add("type", "outcome")
      .Add("outcome", snapshot.outcome)
      .Add("cause", snapshot.cause);
  out += '\n';
}

}  // namespace steptare::internal
