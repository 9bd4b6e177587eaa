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
  for (std::size_t log = 0; log < attempt_.logs.size(); ++log) {
    tracks_.push_back({LogReader(attempt_.logs[log], options_.warn, block)});
    if (attempt_.logs[log].group == std::ssize(groups_)) groups_.push_back({.first = log});
    groups_.back().end = log + 1;
  }
  for (Group& group : groups_) {
    group.so_far.start = attempt_.logs[group.first].header.start;
    const int world_size = attempt_.logs[group.first].header.identity.world_size;
    if (world_size == 1 || attempt_.alone) continue;
    WorldMerger& merger = group.merger.emplace();
    // Ranks that have a log are awaited from the start, and the others not at all.
    std::vector<bool> present(world_size);
    for (std::size_t log = group.first; log < group.end; ++log) {
      merger.Add(tracks_[log].reader.snapshot(), {});
      present[tracks_[log].reader.snapshot().identity.rank] = true;
    }
    for (int rank = 0; rank < world_size; ++rank) {
      if (!present[rank]) merger.GiveUpOn(rank);
    }
  }
}

Snapshot Player::Play() {
  // `every` is in the run's own time, which a manual clock sets apart from the calendar's.
  const Duration wall = std::max(attempt_.lead().wall, Duration(1));
  // Each reading sums all workers, so a pool of thousands of tasks gets fewer.
  const double thinning = std::max(static_cast<double>(groups_.size()) / 100, 1.0);
  const double share = std::min(1.0, thinning * Seconds(options_.every) / Seconds(wall));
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
      log.Note(reader.snapshot(), reader.last_sign());
      log.heard = now;
      log.silent = false;
      changed = true;
    }
  };
  read_on();
  const auto is_quiet = [&](const LogOutline& log) {
    return log.running && (log.finished || log.stopped || now - log.heard > kFresh);
  };
  if (std::ranges::any_of(attempt_.logs, is_quiet)) {
    Attempt marked = attempt_;
    MarkRunning(marked, now);
    read_on();  // A writer that is gone may have written its end just now.
    for (std::size_t i = 0; i < tracks_.size(); ++i) {
      LogOutline& log = attempt_.logs[i];
      const bool running = log.running && marked.logs[i].running;
      const auto marks =
          std::pair(marked.logs[i].stopped, marked.logs[i].silent && log.heard != now);
      changed = changed || running != log.running || marks != std::pair(log.stopped, log.silent);
      std::tie(log.stopped, log.silent) = marks;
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
  std::optional<WorldMerger>& merger = GroupOf(log).merger;
  const bool follows =
      log > GroupOf(log).first && attempt_.logs[log - 1].header.identity.rank == rank;
  if (!std::exchange(track.started, true) && follows) merger->Restart(rank);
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
    if (merger && reader.tare().pieces == 1) events_.push_back(reader.tare().event);
    if (events_.size() == kMaxHeldEvents) Merge(log);
  }
  if (fresh && options_.on_rank) options_.on_rank(log, reader.snapshot());
  if (!merger) return;
  // An old snapshot given again would say that the rank has made no step since.
  if (fresh || !events_.empty()) Merge(log);
  if (track.done && !reader.snapshot().finished && !attempt_.logs[log].running)
    merger->GiveUpOn(rank);
}

void Player::Merge(std::size_t log) {
  GroupOf(log).merger->Add(OfLog(log), events_);
  events_.clear();
}

Snapshot Player::JobSoFar(bool last) {
  for (std::size_t log = 0; log < tracks_.size(); ++log) {
    std::optional<Wait>& place = tracks_[log].stopped_at;
    if (!attempt_.logs[log].stopped) place.reset();
    if (attempt_.logs[log].stopped && !place && last && options_.locate_stopped)
      place = options_.locate_stopped(log);
  }
  if (groups_.size() == 1) return GroupSoFar(groups_[0], last);
  std::vector<const Process*> members;
  for (Group& group : groups_) {
    if (!group.is_final) group.so_far.job = GroupSoFar(group, last);
    group.is_final =
        !group.merger && tracks_[group.first].done && !attempt_.logs[group.first].running;
    members.push_back(&group.so_far);
  }
  const std::optional<Process> workers = SumOf(std::span(members).subspan(1));
  return workers ? JobOfWorld(WithWorkers(*members[0], *workers)) : members[0]->job;
}

Snapshot Player::GroupSoFar(Group& group, bool last) {
  if (!group.merger) return OwnShare(OfLog(group.first));
  const auto logs = std::span(attempt_.logs).subspan(group.first, group.end - group.first);
  const bool over = last && std::ranges::none_of(logs, &LogOutline::running);
  auto world = std::make_shared<WorldView>(over ? group.merger->FinalView() : group.merger->View());
  for (std::size_t log = group.first; log < group.end; ++log) {
    RankView& rank = world->ranks[attempt_.logs[log].header.identity.rank];
    rank.stacks.clear();  // Each log's events give them.
    rank.stopped = attempt_.logs[log].stopped;
    // What it last wrote may be long past.
    if (rank.stopped) rank.wait = tracks_[log].stopped_at;
  }
  return JobOfWorld(std::move(world));
}

News Player::NewsAt(UnixTime now) const {
  News news{.heard = now};
  for (std::size_t i = 0; i < tracks_.size(); ++i) {
    const LogOutline& log = attempt_.logs[i];
    if (!log.running) continue;
    news.heard = std::min(news.heard, log.heard);
    news.silent = news.silent || log.silent;
    if (log.stopped && !news.stopped)
      news.stopped = {log.header.identity.rank, tracks_[i].stopped_at.value_or(Wait()).where};
  }
  news.age = now - news.heard;
  return news;
}

}  // namespace steptare::internal
