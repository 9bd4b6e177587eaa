// What a rank keeps in the store: its totals and its recent tare, in a value of bounded size that
// replaces the one before. Plain values and pure functions.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "steptare/snapshot.h"

namespace steptare::internal {

// After this many intervals without news, a rank is missing or dead.
inline constexpr int kPatience = 15;

// A step's tare of one kind.
struct ReportedTare {
  std::int64_t sequence = 0;  // Of the first report that had it.
  std::string prefix;
  std::int64_t step = 0;
  std::optional<Category> category;
  Duration duration{};
  int times_sent = 0;  // Known to the sender only.
};

struct Report {
  std::int64_t process = 0;  // Random, so that a restart shows.
  int attempt = 1;           // As its node's launcher counts, which is never too high.
  std::int64_t sequence = 0;
  std::string address;  // Of its endpoint, if it has one.
  Snapshot snapshot;    // Without its local fields.
  std::vector<ReportedTare> tare;

  // Makes this the next report. Nothing is acknowledged, so tare is repeated for kPatience reports
  // and the latest for good. If there is too much, what has been sent goes first, then the least.
  void Advance(const Snapshot& now, std::span<const TareEvent> events);
  void MarkSent();
};

std::string Encode(const Report& report);
// Throws std::invalid_argument for damage or another format, and says which.
Report Decode(std::string_view bytes);

}  // namespace steptare::internal
