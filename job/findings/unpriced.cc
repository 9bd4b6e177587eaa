// The findings that have no price: a stall, memory that grows, and figures in doubt.
#include <algorithm>
#include <cmath>

#include "base/text/format.h"
#include "base/text/wording.h"
#include "job/endings.h"
#include "job/findings/compiling.h"
#include "job/findings/rules.h"

namespace steptare::internal {
namespace {

constexpr double kLeastGrowth = 32e6;

// Bytes for each step, if each third of the run after its first quarter added about as much.
std::optional<double> Growth(const std::vector<MemoryMark>& marks, double MemoryMark::* bytes) {
  if (marks.size() < 6) return std::nullopt;
  const std::size_t first = marks.size() / 4;
  const std::size_t span = marks.size() - 1 - first;
  std::vector<double> slopes;
  for (std::size_t third = 0; third < 3; ++third) {
    const MemoryMark& from = marks[first + span * third / 3];
    const MemoryMark& to = marks[first + span * (third + 1) / 3];
    if (to.global_step <= from.global_step) return std::nullopt;
    slopes.push_back((to.*bytes - from.*bytes) /
                     static_cast<double>(to.global_step - from.global_step));
  }
  const double grown = marks.back().*bytes - marks[first].*bytes;
  const auto [least, most] = std::ranges::minmax(slopes);
  if (grown < std::max(kLeastGrowth, marks[first].*bytes / 20) || least < most / 3)
    return std::nullopt;
  return grown / static_cast<double>(marks.back().global_step - marks[first].global_step);
}

void OnMemory(const Snapshot& job, bool on_device, std::vector<Finding>& out) {
  const auto bytes = on_device ? &MemoryMark::device : &MemoryMark::host;
  const std::optional<double> growth = Growth(job.memory_trend, bytes);
  if (!growth) return;
  const double now = job.memory_trend.back().*bytes;
  std::string text =
      Format("{} grows by {} a step, and is at {}.", on_device ? "The device's memory" : "Memory",
             Bytes(*growth), Bytes(now));
  const auto room = job.memory.find(on_device ? "device_limit" : "available");
  if (room != job.memory.end()) {
    const double steps = std::max(room->second - (on_device ? now : 0), 0.0) / *growth;
    text += " At that rate it runs out in about " + Rounded(std::round(steps)) + " steps.";
  }
  out.push_back({.code = "memory_growth",
                 .prefix = job.global_step_prefix,
                 .text = text,
                 .advice =
                     "Look for what each step keeps, such as a loss or output in a list: keep "
                     "loss.item() or .detach() instead."});
}

void OnStalls(const Snapshot& job, std::vector<Finding>& out) {
  const auto is_stall = [](const Event& event) { return event.kind == kStallEvent; };
  const auto past = std::ranges::find_if(job.events.rbegin(), job.events.rend(), is_stall);
  std::string text = StallText(job);
  if (text.empty() && past != job.events.rend()) {
    const auto follows = [&](std::string_view kind) {
      return std::ranges::count(job.events.rbegin(), past, kind, &Event::kind) > 0;
    };
    text = "It stalled at " + ShortTime(past->at) +
           (follows(kStallFatalEvent) ? ", and ended there: "
            : follows(kStallEndEvent) ? ", and went on: "
                                      : ": ") +
           past->text.substr(0, past->text.find('\n'));
  }
  if (text.empty()) return;
  // While it lasts, or if the job died of it, nothing else matters as much.
  out.insert(job.stalled ? out.begin() : out.end(),
             {.code = "stall",
              .prefix = job.wait ? job.wait->prefix : job.global_step_prefix,
              .text = text,
              .advice = "`steptare report` shows the stack traces. Set abort_after to end a hung "
                        "job, so that its launcher can restart it."});
}

}  // namespace

void AddUnpriced(const Snapshot& job, std::vector<Finding>& out) {
  AddSettings(job, out);
  AddUnpricedCompiling(job, out);
  OnStalls(job, out);
  OnMemory(job, /*on_device=*/false, out);
  OnMemory(job, /*on_device=*/true, out);
  for (const PrefixTotals& prefix : job.prefixes) {
    for (const auto& [figure, guess] : prefix.doubts) {
      const std::size_t advice = std::min(guess.find("To settle it"), guess.size());
      std::string text =
          Format("In doubt, {}_{}: {}", prefix.name, figure, guess.substr(0, advice));
      if (text.ends_with(' ')) text.pop_back();
      out.push_back(
          {.code = "doubt", .prefix = prefix.name, .text = text, .advice = guess.substr(advice)});
    }
  }
}

}  // namespace steptare::internal
