#include "steptare/snapshot_source.h"

#include <utility>

#include "metrics/account/account.h"

namespace steptare {

SnapshotSource::SnapshotSource(std::shared_ptr<internal::Account> account)
    : account_(std::move(account)) {}

Snapshot SnapshotSource::Read() const { return account_->Read(); }

const Identity& SnapshotSource::identity() const { return account_->options().identity; }

void SnapshotSource::ReportError(ErrorKind kind, std::string_view message) const noexcept {
  account_->Fault(kind, [&] { return std::string(message); });
}

void SnapshotSource::PublishWorld(std::shared_ptr<const WorldView> world) const {
  account_->SetWorld(std::move(world));
}

}  // namespace steptare
