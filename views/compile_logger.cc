#include "views/compile_logger.h"

#include "base/text/format.h"
#include "base/text/text.h"
#include "steptare/logging.h"

namespace steptare::internal {
namespace {

// TorchScript compiles a model in dozens of pieces, most of them far shorter than this.
constexpr Duration kNoticeable = std::chrono::milliseconds(10);
constexpr int kMaxLinesPerCall = 50;

std::string Describe(const Snapshot& snapshot, const TareEvent& event) {
  std::string line = event.backend +
                     (event.continued ? " compiled for a further " : " compiled for ") +
                     Fixed(Seconds(event.duration), 3) + " s";
  if (event.prefix == kNoPrefix) {
    line += " outside every phase";
  } else {
    const bool global = event.prefix == snapshot.global_step_prefix;
    line += Format(" in {} step {}", event.prefix, global ? event.global_step + 1 : event.step);
  }
  if (snapshot.identity.world_size > 1)
    line += " on rank " + std::to_string(snapshot.identity.rank);
  if (!event.details.function.empty()) line += ": " + event.details.function;
  if (event.details.cache_hit.value_or(false)) line += " (from cache)";
  if (!event.details.reason.empty()) line += ", because " + event.details.reason;
  return line;
}

}  // namespace

void CompileLogger::Export(const Snapshot& snapshot, std::span<const TareEvent> events) {
  int noticeable = 0;
  Duration unlisted{};
  for (const TareEvent& event : events) {
    if (event.category != Category::kCompile) continue;
    // Every rank compiles much the same, so rank 0 speaks for them.
    bool shown = event.duration >= kNoticeable && snapshot.identity.rank == 0;
    if (shown && ++noticeable > kMaxLinesPerCall) {
      shown = false;
      unlisted += event.duration;
    }
    Log(shown ? LogLevel::kInfo : LogLevel::kDebug, Describe(snapshot, event));
  }
  if (noticeable > kMaxLinesPerCall) {
    Log(LogLevel::kInfo, Format("{} more compiles took {} s; the level debug lists them",
                                noticeable - kMaxLinesPerCall, Fixed(Seconds(unlisted), 3)));
  }
}

}  // namespace steptare::internal
