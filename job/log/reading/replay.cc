#include "job/log/reading/replay.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace steptare::internal {
namespace {

constexpr std::size_t kBufferBytes = std::size_t{16} << 20;  // For all logs together.
constexpr std::size_t kMaxHeldEvents = 16384;
// Of a log that grows, within which its writer is not looked for.
constexpr Duration kFresh = std::chrono::seconds(4);

}  // namespace

Player::Player(Attempt attempt, ReplayOptions options)
    : attempt_(std::move(attempt)), options_(std::move(options)) {
  const std::size_t block =
      std::clamp<std::size_t>(kBufferBytes / attempt_.logs.size(), 4096, 1 << 18);
  tracks_.reserve(attempt_.logs.size());
  for (const LogOutline& log : attempt_.logs)
    tracks_.push_back({LogReader(log, options_.warn, block)});
  const int world_size = attempt_.lead().header.identity.world_size;
  if (world_size == 1 || attempt_.alone) return;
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

Snapshot Player::Play() {
  // `every` is in the run's own time, which a manual clock sets apart from the calendar's.
  const Duration wall = std::max(attempt_.lead().wall, Duration(1));
  const double share = std::min(1.0, Seconds(options_.every) / Seconds(wall));
  const UnixTime end = attempt_.LastWrite();
  const auto round = std::chrono::round<Duration>((end - attempt_.Start()) * share);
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
    now = std::min(now, end);
    now = std::max(next, now + (options_.dense_end ? std::min(round, (end - now) / 12) : round));
  }
}

std::optional<Snapshot> Player::PlayOn(UnixTime now) {
  bool changed = false;
  const auto read_on = [&] {
    for (std::size_t i = 0; i < tracks_.size(); ++i) {
      LogOutline& log = attempt_.logs[i];
      std::error_code error;
      const auto size = static_cast<std::int64_t>(std::filesystem::file_size(log.path, error));
      if (error || !log.running ||
          (!std::exchange(tracks_[i].has_new_part, false) && size == log.size))
        continue;
      if (size < log.size) throw BadLog(log.path.string() + ": the file was cut while being read");
      LogReader& reader = tracks_[i].reader;
      reader.Follow(log.size = size);
      tracks_[i].done = false;
      Advance(i, UnixTime::max());
      log.last_write = reader.last_sign();
      log.wall = reader.snapshot().wall;
      log.finished = reader.snapshot().finished;
      changed = true;
    }
  };
  read_on();
  const auto is_quiet = [&](const LogOutline& log) {
    return log.running && (log.finished || log.stopped || now - log.last_write > kFresh);
  };
  if (std::ranges::any_of(attempt_.logs, is_quiet)) {
    Attempt marked = attempt_;
    MarkRunning(marked, now);
    read_on();  // A writer that is gone may have written its end just now.
    for (std::size_t i = 0; i < tracks_.size(); ++i) {
      LogOutline& log = attempt_.logs[i];
      const bool running = log.running && marked.logs[i].running;
      changed = changed || running != log.running || marked.logs[i].stopped != log.stopped;
      log.stopped = marked.logs[i].stopped;
      if (std::exchange(log.running, running) && !running) Advance(i, UnixTime::max());
    }
  }
  if (!changed) return std::nullopt;
  Snapshot job = JobSoFar(/*last=*/true);
  if (options_.on_job) options_.on_job(job);
  return job;
}

void Player::TakeNewParts(const Attempt& longer) {
  for (std::size_t i = 0; i < tracks_.size(); ++i) {
    LogOutline& log = attempt_.logs[i];
    const LogOutline& now = longer.logs[i];
    for (std::size_t part = log.earlier_parts.size(); part < now.earlier_parts.size(); ++part) {
      tracks_[i].reader.Follow(now.earlier_parts[part].size);
      log.earlier_parts.push_back(now.earlier_parts[part]);
      static_cast<Extent&>(log) =
          part + 1 < now.earlier_parts.size() ? now.earlier_parts[part + 1] : now;
      log.header = now.header;
      tracks_[i].reader.AddPart(log);
      tracks_[i].has_new_part = true;
    }
  }
}

Snapshot Player::OfLog(std::size_t log) const {
  Snapshot snapshot = tracks_[log].reader.snapshot();
  if (snapshot.finished) return snapshot;
  snapshot.end_unix = attempt_.logs[log].last_write.time_since_epoch();
  if (tracks_[log].done && !attempt_.logs[log].running) snapshot.outcome = Outcome::kKilled;
  return snapshot;
}

// Reads as far as the first snapshot after `now`.
void Player::Advance(std::size_t log, UnixTime now) {
  Track& track = tracks_[log];
  LogReader& reader = track.reader;
  const int rank = reader.snapshot().identity.rank;
  const bool follows = log > 0 && attempt_.logs[log - 1].header.identity.rank == rank;
  if (!std::exchange(track.started, true) && follows) merger_->Restart(rank);
  bool fresh = false;
  while (!track.done && (reader.written() <= now || reader.snapshot().finished)) {
    const LogReader::Record record = reader.Next();
    track.done = record == LogReader::Record::kNone;
    if (record == LogReader::Record::kSnapshot) {
      fresh = true;
      for (const Event& event : reader.snapshot().events) {
        if (options_.on_event) options_.on_event(log, event);
      }
    }
    if (record != LogReader::Record::kTare) continue;
    if (options_.on_tare) options_.on_tare(log, reader.tare());
    // A sum has no step of its own to be matched with.
    if (merger_ && reader.tare().pieces == 1) events_.push_back(reader.tare().event);
    if (events_.size() == kMaxHeldEvents) Merge(log);
  }
  if (fresh && options_.on_rank) options_.on_rank(log, reader.snapshot());
  if (!merger_) return;
  // An old snapshot given again would say that the rank has made no step since.
  if (fresh || !events_.empty()) Merge(log);
  if (track.done && !reader.snapshot().finished && !attempt_.logs[log].running)
    merger_->GiveUpOn(rank);
}

void Player::Merge(std::size_t log) {
  merger_->Add(OfLog(log), events_);
  events_.clear();
}

Snapshot Player::JobSoFar(bool last) {
  for (std::size_t log = 0; log < tracks_.size(); ++log) {
    std::optional<Wait>& place = tracks_[log].stopped_at;
    if (!attempt_.logs[log].stopped) place.reset();
    if (attempt_.logs[log].stopped && !place && last && options_.locate_stopped)
      place = options_.locate_stopped(log);
  }
  if (!merger_) return OfLog(0);
  const bool over = last && std::ranges::none_of(attempt_.logs, &LogOutline::running);
  auto world = std::make_shared<WorldView>(over ? merger_->FinalView() : merger_->View());
  for (std::size_t log = 0; log < tracks_.size(); ++log) {
    RankView& rank = world->ranks[attempt_.logs[log].header.identity.rank];
    rank.stopped = attempt_.logs[log].stopped;
    // What it last wrote may be long past.
    if (rank.stopped) rank.wait = tracks_[log].stopped_at;
  }
  Snapshot job = world->job;
  job.world = std::move(world);
  return job;
}

}  // namespace steptare::internal
