#include "metrics/log/reading/replay.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "metrics/snapshot/fields.h"
#include "steptare/world_merger.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kBufferBytes = std::size_t{16} << 20;  // For all logs together.
constexpr std::size_t kMaxHeldEvents = 16384;

class Player {
 public:
  Player(const Attempt& attempt, const ReplayOptions& options)
      : attempt_(attempt), options_(options) {
    const std::size_t block =
        std::clamp<std::size_t>(kBufferBytes / attempt.logs.size(), 4096, 1 << 18);
    tracks_.reserve(attempt.logs.size());
    for (const LogOutline& log : attempt.logs) {
      tracks_.push_back({LogReader(log, options.warn, block)});
    }
    const int world_size = attempt.lead().header.identity.world_size;
    if (world_size == 1 || attempt.alone) return;
    merger_.emplace();
    // Ranks that have a log are awaited from the start, and the others not at all.
    std::vector<bool> present(world_size);
    for (const Track& track : tracks_) {
      merger_->Add(track.reader.snapshot(), {});
      present[track.reader.snapshot().identity.rank] = true;
    }
    for (int rank = 0; rank < world_size; ++rank) {
      if (!present[rank]) merger_->GiveUpOn(rank);
    }
  }

  Snapshot Play() {
    // `every` is in the run's own time, which a manual clock sets apart from the calendar's.
    const Duration wall = std::max(attempt_.lead().wall, Duration(1));
    const double share = std::min(1.0, Seconds(options_.every) / Seconds(wall));
    const auto round =
        std::chrono::round<Duration>((attempt_.LastWrite() - attempt_.Start()) * share);
    for (UnixTime now = attempt_.Start();;) {
      UnixTime next = UnixTime::max();
      for (std::size_t log = 0; log < tracks_.size(); ++log) {
        const Track& track = tracks_[log];
        if (!track.done && track.reader.written() <= now) Advance(log, now);
        if (!track.done) next = std::min(next, track.reader.written());
      }
      const bool last = next == UnixTime::max();
      Snapshot job = JobSoFar(last);
      if (options_.on_job) options_.on_job(job);
      if (last) return job;
      now = std::max(next, std::min(now, attempt_.LastWrite()) + round);
    }
  }

 private:
  struct Track {
    LogReader reader;
    bool started = false;
    bool done = false;
  };

  // Reads as far as the first snapshot after `now`.
  void Advance(std::size_t log, UnixTime now) {
    Track& track = tracks_[log];
    LogReader& reader = track.reader;
    const int rank = reader.snapshot().identity.rank;
    const bool follows = log > 0 && attempt_.logs[log - 1].header.identity.rank == rank;
    if (!std::exchange(track.started, true) && follows) merger_->Restart(rank);
    bool fresh = false;
    while (!track.done && (reader.written() <= now || reader.snapshot().finished)) {
      const LogReader::Record record = reader.Next();
      track.done = record == LogReader::Record::kNone;
      fresh = fresh || record == LogReader::Record::kSnapshot;
      if (record != LogReader::Record::kTare) continue;
      if (options_.on_tare) options_.on_tare(log, reader.tare());
      // A sum has no step of its own to be matched with.
      if (merger_ && reader.tare().pieces == 1) events_.push_back(reader.tare().event);
      if (events_.size() == kMaxHeldEvents) Merge(reader);
    }
    if (fresh && options_.on_rank) options_.on_rank(log, reader.snapshot());
    if (!merger_) return;
    // An old snapshot given again would say that the rank has made no step since.
    if (fresh || !events_.empty()) Merge(reader);
    if (track.done && !reader.snapshot().finished && !attempt_.logs[log].running) {
      merger_->GiveUpOn(rank);
    }
  }

  void Merge(const LogReader& reader) {
    merger_->Add(reader.snapshot(), events_);
    events_.clear();
  }

  Snapshot JobSoFar(bool last) {
    if (!merger_) return tracks_.front().reader.snapshot();
    const bool over = last && std::ranges::none_of(attempt_.logs, &LogOutline::running);
    auto world = std::make_shared<WorldView>(over ? merger_->FinalView() : merger_->View());
    Snapshot job = world->job;
    job.world = std::move(world);
    return job;
  }

  const Attempt& attempt_;
  const ReplayOptions& options_;
  std::vector<Track> tracks_;
  std::optional<WorldMerger> merger_;
  std::vector<TareEvent> events_;
};

// The peak against which the attempts' flops together give their mean utilisation.
std::optional<double> JoinPeaks(const std::vector<Snapshot>& attempts) {
  const std::optional<double> last = attempts.back().peak_flops_per_second;
  bool same = true;
  double flops = 0;
  double seconds = 0;
  for (const Snapshot& attempt : attempts) {
    for (const PrefixTotals& prefix : attempt.prefixes) {
      if (prefix.work[WorkKind::kFlops] == 0) continue;
      if (!attempt.peak_flops_per_second) return std::nullopt;
      same = same && attempt.peak_flops_per_second == last;
      flops += *attempt.peak_flops_per_second * Seconds(prefix.Net());
      seconds += Seconds(prefix.Net());
    }
  }
  return same || seconds == 0 ? last : flops / seconds;
}

}  // namespace

Snapshot Replay(const Attempt& attempt, const ReplayOptions& options) {
  return Player(attempt, options).Play();
}

Snapshot JoinAttempts(const std::vector<Snapshot>& attempts) {
  Snapshot total = attempts.front();
  bool merged = total.world != nullptr;
  for (auto attempt = attempts.begin() + 1; attempt != attempts.end(); ++attempt) {
    Snapshot before = std::exchange(total, *attempt);
    for (const PrefixTotals& more : total.prefixes) {
      auto found = std::ranges::find(before.prefixes, more.name, &PrefixTotals::name);
      if (found == before.prefixes.end()) found = before.prefixes.insert(found, {more.name});
      *found += more;
    }
    total.prefixes = std::move(before.prefixes);
    Combine(total, before, [](auto& sum, auto more) { sum += more; });
    total.pending += before.pending;
    total.first_step = before.first_step;
    total.recompile_limit_reached = total.recompile_limit_reached || before.recompile_limit_reached;
    // The totals are as good as the worst view that any attempt had.
    for (const auto& [backend, quality] : before.detectors) {
      Quality& joined = total.detectors.try_emplace(backend, quality).first->second;
      joined = std::max(joined, quality);
    }
    merged = merged || attempt->world != nullptr;
  }
  total.peak_flops_per_second = JoinPeaks(attempts);
  if (merged) {
    // Several ranks have no steady figures, and those of some attempts are not the job's.
    for (PrefixTotals& prefix : total.prefixes) {
      prefix.steady = {};
      prefix.steady_steps = 0;
      prefix.steady_work = {};
    }
  }
  return total;
}

}  // namespace steptare::internal
