// An exporter's handle on a run, from Run::snapshots(). Copy it freely and call it from any
// thread; it stays valid after the run is gone, and then gives the final snapshot.
#pragma once

#include <memory>
#include <string_view>

#include "steptare/snapshot.h"

namespace steptare {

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

  // Sets the world view that later snapshots carry.
  void PublishWorld(std::shared_ptr<const WorldView> world) const;

 private:
  std::shared_ptr<internal::Account> account_;
};

}  // namespace steptare
