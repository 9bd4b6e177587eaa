// An exporter's handle on a run, from Run::snapshots(). Copy it freely and call it from any
// thread; it stays valid after the run is gone, and then gives the final snapshot.
#pragma once

#include <memory>
#include <string_view>

#include "steptare/error_kind.h"
#include "steptare/work.h"

// The project's own sources that include libtorch do without the definition of a snapshot, so that
// a new field does not compile them again.
#ifndef STEPTARE_OPAQUE_SNAPSHOT
#include "steptare/snapshot.h"
#endif

namespace steptare {

struct Event;
struct Identity;
struct Snapshot;
struct WorldView;

namespace internal {
class Account;
}

class SnapshotSource {
 public:
  explicit SnapshotSource(std::shared_ptr<internal::Account> account);

  Snapshot Read() const;
  const Identity& identity() const;

  // Counts a fault in steptare_errors_total, and logs the first of its kind.
  void ReportError(ErrorKind kind, std::string_view message) const noexcept;

  // Sets a gauge of the whole run, such as a watcher's reading. A run keeps at most 64.
  void SetGauge(std::string_view name, double value) const noexcept;
  // As Run::Describe.
  void Describe(std::string_view key, std::string_view value) const noexcept;
  // Gives the event its number and time. Snapshots carry the latest 64, and the run log keeps them.
  void Announce(const Event& event) const noexcept;

  // Sets the world view that later snapshots carry.
  void PublishWorld(std::shared_ptr<const WorldView> world) const;

 private:
  std::shared_ptr<internal::Account> account_;
};

}  // namespace steptare
