#include "steptare/snapshot_source.h"

#include <utility>

#include "account/account.h"

namespace steptare {

SnapshotSource::SnapshotSource(std::shared_ptr<internal::Account> account)
    : account_(std::move(account)) {}

Snapshot SnapshotSource::Read() const { return account_->Read(); }

const Identity& SnapshotSource::identity() const { return account_->options().identity; }

void SnapshotSource::ReportError(ErrorKind kind, std::string_view message) const noexcept {
  account_->Fault(kind, message);
}

void SnapshotSource::SetGauge(std::string_view name, double value) const noexcept {
  account_->Annotate([&](Snapshot& notes) {
    const std::string clean = internal::CleanName(name);
    const bool fits = notes.gauges.size() < internal::kMaxGauges || notes.gauges.contains(clean);
    if (fits) notes.gauges[clean] = value;
    return fits;
  });
}

void SnapshotSource::Describe(std::string_view key, std::string_view value) const noexcept {
  account_->Annotate([&](Snapshot& notes) {
    const std::string name = internal::CleanName(key);
    const bool fits = notes.setup.size() < internal::kMaxGauges || notes.setup.contains(name);
    if (fits) notes.setup[name] = ValidUtf8(value, internal::kMaxSetupBytes);
    return fits;
  });
}

void SnapshotSource::Announce(const Event& event) const noexcept {
  account_->Annotate([&](Snapshot& notes) {
    if (event.figures.size() > internal::kMaxGauges) return false;
    Event kept{notes.events.empty() ? 1 : notes.events.back().number + 1, account_->Elapsed(),
               internal::CleanName(event.kind), ValidUtf8(event.text, internal::kMaxEventBytes)};
    for (const auto& [name, value] : event.figures) kept.figures[internal::CleanName(name)] = value;
    notes.events.push_back(std::move(kept));
    if (notes.events.size() > internal::kMaxEvents) notes.events.erase(notes.events.begin());
    return true;
  });
}

void SnapshotSource::PublishWorld(std::shared_ptr<const WorldView> world) const {
  account_->Annotate([&](Snapshot& notes) { return notes.world.swap(world), true; });
}

}  // namespace steptare
