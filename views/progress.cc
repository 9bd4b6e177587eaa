#include "views/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "account/snapshot/headline.h"
#include "base/process/environment.h"
#include "base/process/standard_error.h"
#include "base/text/format.h"
#include "base/text/text.h"
#include "job/pace.h"

namespace steptare::internal {
namespace {

std::string ClockTime(double seconds) {
  const std::int64_t whole = std::llround(std::min(seconds, 1e12));
  if (whole < 3600) return Format("{}:{:02}", whole / 60, whole % 60);
  return Format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

std::string ProgressLine(const Job& job) {
  const Snapshot snapshot = Folded(job.total);
  const Pace pace = PaceOf(job);
  std::string line = Format("step {}", snapshot.global_step);
  if (snapshot.total_steps) line += Format("/{}", *snapshot.total_steps);
  if (const PrefixTotals* main = MainPrefix(snapshot); main != nullptr && main->steps > 0) {
    line += Format(" | {} net", Printable(pace.RateText()));
    if (main->scalars.contains("loss")) line += " | loss " + Rounded(main->scalars.at("loss"));
  }
  if (pace.seconds_left > 0) line += Format(" | {} left", ClockTime(*pace.seconds_left));
  if (snapshot.stalled) line += " | stalled";
  return snapshot.compiling ? line + " | compiling" : line;
}

Progress::Progress() : on_terminal_(isatty(STDERR_FILENO) != 0 && Variable("TERM") != "dumb") {}

ExporterOptions Progress::options() const {
  using std::chrono::milliseconds;
  return {.name = "the progress line",
          .interval = milliseconds(on_terminal_ ? 200 : 5000),
          .timeout = milliseconds(1000)};
}

void Progress::Export(const Snapshot& snapshot, std::span<const TareEvent> /*events*/) {
  // The first call comes while the host is still printing its own start-up lines.
  if (std::exchange(first_, false) && !snapshot.finished) return;
  chronicle_.AddOwn(snapshot);
  std::string line = ProgressLine(chronicle_.FiguresWith(snapshot, /*history=*/false));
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
