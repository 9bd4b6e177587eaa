#include "views/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "account/snapshot/headline.h"
#include "base/process/standard_error.h"
#include "base/text/text.h"
#include "steptare/world_view.h"

namespace steptare::internal {
namespace {

std::string ClockTime(double seconds) {
  const std::int64_t whole = std::llround(std::min(seconds, 1e12));
  const auto two_digits = [](std::int64_t n) { return (n < 10 ? ":0" : ":") + std::to_string(n); };
  const std::int64_t minutes = whole / 60;
  return (minutes < 60 ? std::to_string(minutes)
                       : std::to_string(minutes / 60) + two_digits(minutes % 60)) +
         two_digits(whole % 60);
}

std::string NetRate(const PrefixTotals& prefix) {
  const auto shown = [&](double rate, std::string_view unit) {
    return (prefix.DoubtsRateOf(unit) ? "?" : "") + Rounded(rate) + " " + std::string(unit);
  };
  if (const Measure own = HeadlineMeasure(prefix); !own.unit.empty())
    return shown(*own.Rate(prefix), Printable(own.unit));
  for (WorkKind kind : {WorkKind::kSamples, WorkKind::kTokens}) {
    if (const auto rate = prefix.Rate(kind)) return shown(*rate, Name(kind));
  }
  const auto rate = prefix.StepRate();
  return rate ? shown(*rate, "steps") : "";
}

// Evals and saves will go on as they have; compiling and preparing will not.
double SecondsPerStep(const Snapshot& snapshot, const PrefixTotals& train) {
  Duration recurring = train.gross;
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    if (prefix.name == kNoPrefix) continue;
    recurring -= prefix.time[Category::kCompile] + prefix.time[Category::kPrepare];
  }
  recurring = std::max(recurring, train.Net() + train.time[Category::kCheckpoint]);
  return Seconds(recurring) / static_cast<double>(train.steps);
}

bool IsTerminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace

std::string ProgressLine(const Snapshot& snapshot) {
  std::string line = "step " + std::to_string(snapshot.global_step);
  if (snapshot.total_steps) line += "/" + std::to_string(*snapshot.total_steps);
  const Snapshot folded = Folded(snapshot);
  const PrefixTotals* train = folded.Find(snapshot.global_step_prefix);
  if (train != nullptr && train->steps > 0) {
    if (const std::string rate = NetRate(*train); !rate.empty()) line += " | " + rate + "/s net";
    if (train->scalars.contains("loss")) line += " | loss " + Rounded(train->scalars.at("loss"));
    const std::int64_t left = snapshot.total_steps.value_or(0) - snapshot.global_step;
    if (left > 0 && !snapshot.finished) {
      line +=
          " | " + ClockTime(static_cast<double>(left) * SecondsPerStep(snapshot, *train)) + " left";
    }
  }
  if (snapshot.stalled) line += " | stalled";
  return snapshot.compiling ? line + " | compiling" : line;
}

Progress::Progress() : on_terminal_(IsTerminal()) {}

ExporterOptions Progress::options() const {
  using std::chrono::milliseconds;
  return {.name = "the progress line",
          .interval = milliseconds(on_terminal_ ? 100 : 5000),
          .timeout = milliseconds(1000)};
}

void Progress::Export(const Snapshot& snapshot, std::span<const TareEvent> /*events*/) {
  // The first call comes while the host is still printing its own start-up lines.
  if (std::exchange(first_, false) && !snapshot.finished) return;
  const bool only_starts_workers = snapshot.world && snapshot.global_step == snapshot.first_step;
  std::string line = ProgressLine(only_starts_workers ? snapshot.world->job : snapshot);
  if (!on_terminal_ || snapshot.finished) {
    WriteLine(line);
    return;
  }
  // A line that wrapped could not be redrawn.
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
    line.resize(std::min<std::size_t>(line.size(), size.ws_col - 1));
  }
  ShowStatus(line);
}

}  // namespace steptare::internal
