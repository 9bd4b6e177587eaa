#include "trainer/ranks/collector.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/process/environment.h"
#include "base/text/format.h"

namespace steptare::internal {
namespace {

// The store serves one request at a time, and the job may need it too.
constexpr std::size_t kKeysPerRequest = 1024;

std::size_t Digest(const std::string& value) { return std::hash<std::string>()(value); }

}  // namespace

Collector::Collector(const std::string& job, int world_size, int attempt)
    : peers_(world_size), attempt_(attempt) {
  for (int rank = 0; rank < world_size; ++rank) keys_.push_back(RankKey(job, rank));
}

void Collector::AddOwn(const Snapshot& snapshot, std::span<const TareEvent> events) {
  own_wall_ = snapshot.wall;
  merger_.Add(snapshot, events);
}

std::vector<std::string> Collector::Values(Store& store) const {
  std::vector<std::string> values;
  for (std::size_t first = 0; first < keys_.size(); first += kKeysPerRequest) {
    const std::size_t count = std::min(kKeysPerRequest, keys_.size() - first);
    std::ranges::move(store.Get(std::span(keys_).subspan(first, count)),
                      std::back_inserter(values));
    if (values.size() != first + count)
      throw std::runtime_error("the store did not return one value for each key");
  }
  return values;
}

// A launcher's store outlives the workers, and its nodes count restarts differently. So attempts
// share their keys, and after the first, a report that does not name this attempt counts only once
// it has changed.
void Collector::Begin(Store& store) {
  const std::vector<std::string> values = Values(store);
  attempt_ = std::max(attempt_, ParseNumber<std::uint16_t>(values[0]).value_or(0) + 1);
  store.Set(keys_[0], std::to_string(attempt_));
  begun_ = true;
  if (attempt_ == 1) return;
  for (std::size_t rank = 1; rank < values.size(); ++rank) {
    peers_[rank].digest = Digest(values[rank]);
    try {
      auto report = std::make_unique<Report>(Decode(values[rank]));
      if (report->attempt >= attempt_) {
        peers_[rank].digest = 0;
        continue;
      }
      const auto has_steps = [](const PrefixTotals& prefix) { return prefix.steps > 0; };
      if (report->snapshot.wall > own_wall_ + std::chrono::seconds(5) &&
          std::ranges::any_of(report->snapshot.prefixes, has_steps)) {
        peers_[rank].earlier = std::move(report);
      }
    } catch (const std::invalid_argument&) {
      // What an earlier attempt left unreadable is ignored.
    }
  }
}

void Collector::Read(Store& store) {
  if (!begun_) Begin(store);
  const std::vector<std::string> values = Values(store);
  std::string fault;
  for (int rank = 1; rank < std::ssize(values); ++rank) {
    const std::size_t digest = Digest(values[rank]);
    if (values[rank].empty() || std::exchange(peers_[rank].digest, digest) == digest) continue;
    try {
      Take(rank, Decode(values[rank]));
    } catch (const std::invalid_argument& error) {
      fault = Format("the report of rank {} is left out: {}", rank, error.what());
    }
  }
  if (!fault.empty()) throw std::invalid_argument(fault);
}

void Collector::Take(int rank, Report report) {
  if (report.snapshot.identity.rank != rank) throw std::invalid_argument("another rank wrote it");
  Peer& peer = peers_[rank];
  if (peer.earlier && peer.earlier->process != report.process) peer.earlier.reset();
  if (peer.process != report.process) {
    if (peer.process) merger_.Restart(rank);
    peer.process = report.process;
    peer.sequence = peer.earlier ? peer.earlier->sequence : 0;
  }
  std::vector<TareEvent> events;
  for (ReportedTare& tare : report.tare) {
    if (tare.sequence <= peer.sequence) continue;
    const PrefixTotals* before = peer.earlier ? peer.earlier->snapshot.Find(tare.prefix) : nullptr;
    events.push_back({.prefix = std::move(tare.prefix),
                      .step = tare.step - (before != nullptr ? before->steps : 0),
                      .category = tare.category,
                      .duration = tare.duration});
  }
  if (peer.earlier) report.snapshot = report.snapshot - peer.earlier->snapshot;
  merger_.Add(report.snapshot, events);
  peer.sequence = report.sequence;
  peer.address = std::move(report.address);
  peer.finished = report.snapshot.finished;
  peer.silent_rounds = 0;
  peer.heard_in_last_wait = in_last_wait_;
}

bool Collector::Awaits() const {
  return std::any_of(peers_.begin() + 1, peers_.end(), [](const Peer& peer) {
    return !peer.finished && peer.silent_rounds <= kPatience;
  });
}

bool Collector::HasHeard() const {
  return std::ranges::any_of(peers_, [](const Peer& peer) { return peer.process.has_value(); });
}

WorldView Collector::View(bool final) {
  std::vector<int> still_running;
  for (int rank = 1; rank < std::ssize(peers_); ++rank) {
    Peer& peer = peers_[rank];
    if (peer.silent_rounds <= kPatience) ++peer.silent_rounds;
    if (peer.silent_rounds > kPatience) merger_.GiveUpOn(rank);
    if (peer.heard_in_last_wait) still_running.push_back(rank);
  }
  WorldView view = final ? merger_.FinalView(still_running) : merger_.View();
  view.attempt = attempt_;
  return view;
}

std::vector<std::string> Collector::Addresses() const {
  std::vector<std::string> addresses;
  addresses.reserve(peers_.size());
  for (const Peer& peer : peers_) addresses.push_back(peer.address);
  return addresses;
}

}  // namespace steptare::internal
