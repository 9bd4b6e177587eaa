// The records of a run log, and how each is written: docs/run-log.md. Pure functions, each of which
// appends one line. Later releases may add keys and record types without a new format version.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "metrics/text/wording.h"
#include "steptare/snapshot.h"
#include "steptare/tare_event.h"

namespace steptare::internal {

inline constexpr std::string_view kLogFormat = "steptare-run-log";
inline constexpr int kLogVersion = 1;
// The category of a nested phase.
inline constexpr std::string_view kNestedCategory = "nested";
// About nine years: longer times are damage, and sums of shorter ones cannot overflow.
inline constexpr Duration kLongestTime{std::int64_t{1} << 58};

struct LogHeader {
  Identity identity;
  std::string steptare_version;
  // The rest tells one job's ranks and attempts from another's.
  UnixTime start{};
  std::string host;
  std::int64_t pid = 0;
  std::string job_id;
  std::string master_port;
  std::int64_t restart_count = 0;

  bool operator==(const LogHeader&) const = default;
};

// One piece of tare or, where the size limit demands it, the sum of several of one kind.
struct TareRecord {
  TareEvent event;  // Of a sum: the steps of the last piece and the start of the first.
  std::int64_t pieces = 1;

  bool operator==(const TareRecord&) const = default;
};

void AppendHeader(std::string& out, const LogHeader& header);

void AppendTare(std::string& out, const TareRecord& record);

// Leaves out the events that `before` has and, unless the run has finished, the prefixes.
void AppendSnapshot(std::string& out, Snapshot snapshot, const Snapshot& before, UnixTime now);

}  // namespace steptare::internal
