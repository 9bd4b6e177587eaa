#include "job/chronicle.h"

#include <algorithm>
#include <limits>

#include "account/snapshot/wire.h"
#include "job/endings.h"
#include "job/join_attempts.h"
#include "job/whole_job.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxKeptEvents = 64;
constexpr std::size_t kMaxKeptScalars = 24;
constexpr std::size_t kMaxKeptPrefixes = 8;  // With their parts and units.

// How much a gap between two kept things matters: the more, the more recent it is.
double Weight(Duration from, Duration to, Duration now) {
  return Seconds(to - from) / (std::min(Seconds(now - to), Seconds(now) / 8) + 30);
}

// With what the charts need.
std::string Packed(Snapshot reading) {
  const Snapshot empty;
  CopyFields(empty, reading, kDetail);
  reading.events.clear();
  reading.gauges.clear();
  reading.detectors.clear();
  std::size_t scalars = 0;
  for (PrefixTotals& prefix : reading.prefixes) {
    PrefixTotals slim{.name = prefix.name,
                      .time = prefix.time,
                      .gross = prefix.gross,
                      .steps = prefix.steps,
                      .work = prefix.work};
    if (&prefix < reading.prefixes.data() + kMaxKeptPrefixes) {
      slim.parts = prefix.parts;
      slim.units = prefix.units;
    }
    for (const auto& [name, value] : prefix.scalars) {
      if (name == "loss" || ++scalars <= kMaxKeptScalars) slim.scalars[name] = value;
    }
    prefix = std::move(slim);
  }
  std::string bytes;
  Put(bytes, reading);
  Put(bytes, reading.prefixes);
  bytes.shrink_to_fit();
  return bytes;
}

Snapshot Unpacked(std::string_view bytes) {
  Snapshot reading;
  Take(bytes, reading);
  Take(bytes, reading.prefixes);
  return reading;
}

}  // namespace

void Chronicle::BeginAttempt(UnixTime start) {
  figures_.compiles.EndAttempt();
  figures_.stacks.clear();
  stalls_.clear();
  const AttemptFigures* before = figures_.attempts.empty() ? nullptr : &figures_.attempts.back();
  figures_.attempts.push_back(
      {.start = start,
       .last_write = start,
       .offset = before != nullptr ? before->offset + before->last().wall : Duration{}});
}

void Chronicle::Add(const TareRecord& record, int rank) {
  const TareEvent& event = record.event;
  figures_.compiles.Add(record, static_cast<int>(figures_.attempts.size()), rank);
  if (event.continued ||
      (event.category != Category::kCompile && event.category != Category::kCheckpoint))
    return;
  AddMark({std::string(Name(*event.category)), figures_.attempts.back().offset + event.start,
           event.duration});
}

void Chronicle::Add(const Event& event, int rank) {
  if (events_.size() == kMaxKeptEvents) events_.erase(events_.begin());
  Event& kept = events_.emplace_back(event);
  kept.at += figures_.attempts.back().offset;
  if (event.kind != kStallEvent) return;
  SetStacks(rank, event.text);
  kept.text.erase(std::min(kept.text.find('\n'), kept.text.size()));
  AddMark({"stall", kept.at});
  std::vector<Event>& stalls = figures_.attempts.back().stalls;
  if (const std::int64_t number = ++stalls_[rank];
      stalls.empty() || number > stalls.back().number) {
    if (stalls.size() == kMaxKeptEvents) stalls.erase(stalls.begin());
    stalls.push_back({.number = number, .at = event.at, .text = kept.text});
  }
}

void Chronicle::AddMark(Mark mark) {
  std::vector<Mark>& marks = figures_.marks;
  const auto order = [](const Mark& of) { return std::tie(of.kind, of.start); };
  marks.insert(std::ranges::upper_bound(marks, order(mark), {}, order), std::move(mark));
  if (marks.size() <= kMaxMarks) return;
  const Duration now = std::ranges::max_element(marks, {}, &Mark::start)->start;
  // A third go at once, so that a storm of compiles costs little for each.
  std::vector<double> weights(marks.size(), std::numeric_limits<double>::infinity());
  for (std::size_t i = 1; i < marks.size(); ++i) {
    if (marks[i].kind == marks[i - 1].kind)
      weights[i] = Weight(marks[i - 1].start, marks[i].start, now);
  }
  std::vector<double> sorted = weights;
  std::ranges::sort(sorted);
  std::vector<Mark> fewer;
  for (std::size_t i = 0, merged = 0; i < marks.size(); ++i) {
    if (i != merged + 1 && i > 0 && weights[i] <= sorted[kMaxMarks / 3]) {
      fewer.back().count += marks[i].count;
      fewer.back().longest = std::max(fewer.back().longest, marks[i].longest);
      merged = i;
    } else {
      fewer.push_back(std::move(marks[i]));
    }
  }
  marks = std::move(fewer);
}

void Chronicle::Add(const Snapshot& reading, UnixTime written) {
  AttemptFigures& attempt = figures_.attempts.back();
  if (!attempt.readings.empty() && attempt.last().wall < reading.wall)
    kept_.push_back({figures_.attempts.size() - 1, attempt.offset + attempt.last().wall,
                     Packed(attempt.last())});
  attempt.readings = {reading};
  attempt.world = reading.world;
  for (int rank = 0; reading.world && rank < std::ssize(reading.world->ranks); ++rank) {
    if (const std::string& stacks = reading.world->ranks[rank].stacks; !stacks.empty())
      SetStacks(rank, stacks);
  }
  attempt.last_write = std::max(attempt.last_write, written);
  if (kept_.size() <= kMaxReadings) return;
  const auto loss = [&](std::size_t i) {
    return Weight(kept_[i - 1].at, kept_[i + 1].at, kept_.back().at);
  };
  std::size_t least = 1;
  for (std::size_t i = 2; i + 1 < kept_.size(); ++i) least = loss(i) < loss(least) ? i : least;
  kept_.erase(kept_.begin() + static_cast<std::ptrdiff_t>(least));
}

void Chronicle::AddOwn(const Snapshot& own) {
  const UnixTime now = std::chrono::system_clock::now();
  if (figures_.attempts.empty()) BeginAttempt(now - own.wall);
  for (const Event& event : own.events) {
    if (event.number > own_events_) Add(event, own.identity.rank);
    own_events_ = std::max(own_events_, event.number);
  }
  const std::vector<Snapshot>& readings = figures_.attempts.back().readings;
  if (readings.empty() || own.wall - readings.back().wall >= std::chrono::milliseconds(900))
    Add(WholeJob(own), now);
}

Job Chronicle::FiguresWith(const Snapshot& own, bool history) const {
  Chronicle now = *this;
  now.AddOwn(own);
  now.Add(WholeJob(own), std::chrono::system_clock::now());
  Job job = now.Figures(history);
  job.id = own.identity.run;
  job.news.heard = job.attempts.back().last_write;
  return job;
}

Job Chronicle::Figures(bool history) const {
  Job job = figures_;
  job.compiles.EndAttempt();
  std::vector<Snapshot> totals;
  std::int64_t furthest_step = 0;
  UnixTime silent_since;
  for (AttemptFigures& attempt : job.attempts) {
    const Snapshot& last = totals.emplace_back(attempt.last());
    if (totals.size() > 1) {
      attempt.downtime = std::max(attempt.start - silent_since, Duration{});
      attempt.repeated_steps =
          std::max<std::int64_t>(0, std::min(furthest_step, last.global_step) - last.first_step);
      attempt.unlogged_steps = std::max<std::int64_t>(0, last.first_step - furthest_step);
    }
    furthest_step = std::max(furthest_step, last.global_step);
    silent_since = std::max(silent_since, attempt.last_write);
  }
  job.total = JoinAttempts(totals);
  job.total.events = events_;
  const Duration recent = job.total.wall - job.RecentSpan();
  for (std::size_t i = 0; i < kept_.size(); ++i) {
    const Duration next = i + 1 < kept_.size() ? kept_[i + 1].at : job.total.wall;
    if (!history && next < recent) continue;
    std::vector<Snapshot>& readings = job.attempts[kept_[i].attempt].readings;
    readings.insert(readings.end() - 1, Unpacked(kept_[i].bytes));
  }
  return job;
}

std::size_t Chronicle::Bytes() const {
  std::size_t bytes = figures_.marks.size() * sizeof(Mark);
  for (const Kept& kept : kept_) bytes += sizeof(Kept) + kept.bytes.size();
  return bytes;
}

}  // namespace steptare::internal
