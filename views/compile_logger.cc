#include "views/compile_logger.h"

#include <utility>

#include "base/text/format.h"
#include "base/text/wording.h"
#include "steptare/logging.h"

namespace steptare::internal {
namespace {

// TorchScript compiles a model in dozens of pieces, most of them far shorter than this.
constexpr Duration kNoticeable = std::chrono::milliseconds(10);
// Shorter ones are held until no more come, and more than a few are then one line.
constexpr Duration kLong = std::chrono::seconds(1);
constexpr int kFew = 3;
constexpr Duration kQuiet = std::chrono::seconds(3);
constexpr Duration kLongestHeld = std::chrono::minutes(1);
constexpr int kMaxLinesPerCall = 50;

std::string Describe(const Snapshot& snapshot, const TareEvent& event) {
  std::string line = Format("{} compiled for {}{}", event.backend,
                            event.continued ? "a further " : "", ExactTime(event.duration));
  if (event.prefix == kNoPrefix) {
    line += " outside every phase";
  } else {
    const bool global = event.prefix == snapshot.global_step_prefix;
    line += Format(" in {} step {}", event.prefix, global ? event.global_step + 1 : event.step);
  }
  if (snapshot.identity.world_size > 1) line += Format(" on rank {}", snapshot.identity.rank);
  if (!event.details.function.empty()) line += ": " + event.details.function;
  if (event.details.cache_hit.value_or(false)) line += " (from cache)";
  if (!event.details.reason.empty()) line += ", because " + event.details.reason;
  return line;
}

}  // namespace

void CompileLogger::Export(const Snapshot& snapshot, std::span<const TareEvent> events) {
  int long_ones = 0;
  for (const TareEvent& event : events) {
    if (event.category != Category::kCompile) continue;
    std::string line = Describe(snapshot, event);
    // Every rank compiles much the same, so rank 0 speaks for them.
    const bool matters = event.duration >= kNoticeable && snapshot.identity.rank == 0;
    const bool is_long = matters && event.duration >= kLong && ++long_ones <= kMaxLinesPerCall;
    if (matters && !is_long) {
      if (held_.count++ == 0) held_.first = snapshot.wall;
      held_.last = snapshot.wall;
      held_.time += event.duration;
      if (held_.count <= kFew) held_.lines.push_back(line);
      if (held_.count <= kFew) continue;
    }
    if (is_long && held_.count <= kFew) Release();
    Log(is_long ? LogLevel::kInfo : LogLevel::kDebug, line);
  }
  if (snapshot.finished || snapshot.wall - held_.last >= kQuiet ||
      snapshot.wall - held_.first >= kLongestHeld)
    Release();
}

void CompileLogger::Release() {
  const Held held = std::exchange(held_, {});
  for (const std::string& line : held.lines)
    Log(held.count <= kFew ? LogLevel::kInfo : LogLevel::kDebug, line);
  if (held.count <= kFew) return;
  Log(LogLevel::kInfo, Format("{} compiles took {}; the level debug lists them. The first: {}",
                              held.count, ExactTime(held.time), held.lines.front()));
}

}  // namespace steptare::internal
