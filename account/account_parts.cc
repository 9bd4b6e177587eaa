// Parts and units: their names, and what their hot paths decline.
#include "account/account.h"
#include "base/text/format.h"

namespace steptare::internal {

int Account::FindPart(std::string_view name) noexcept {
  int index = kOverflowPart;
  try {
    if (name.empty()) Fault(ErrorKind::kBadName, "a part with no name is counted as 'unnamed'");
    if (const auto found = names_.parts.Find(name)) return *found;
    if (names_.parts.size() == kMaxParts) {
      Fault(ErrorKind::kLimit, [&] {
        return Format("part '{}' is over the limit of {} parts, and is counted as 'overflow'",
                      CleanName(name), kMaxOwnParts);
      });
      return index;
    }
    TryChange([&] { index = names_.parts.FindOrAdd(name).value_or(kOverflowPart); });
  } catch (const std::bad_alloc&) {
    Count(ErrorKind::kLimit);
  }
  return index;
}

ScopeId Account::OpenPartSlowly(int part, bool found) noexcept {
  ScopeId id = 0;
  const auto open = [&] { id = ledger_.OpenPart(ledger_.now(), part, found); };
  if (found) {
    if (IsOwner()) TryChange(open);
  } else if (Change(open) && id == 0) {
    Fault(ErrorKind::kLimit, [] {
      return Format("a part was ignored: at most {} can be open at once", kMaxPartDepth);
    });
  }
  return id;
}

void Account::ClosePartSlowly(ScopeId id) noexcept {
  const auto close = [&] { ledger_.ClosePart(ledger_.now(), id); };
  if (TryChange(close) || finished()) return;
  // Another thread is in a step. The part ends with the next edge of any.
  if (const Gate gate(*this); gate) ledger_.ClosePartLater(id);
}

void Account::AddUnits(std::string_view unit, double amount) noexcept {
  for (const WorkKind kind : kWorkKinds) {
    if (unit != Name(kind)) continue;
    Work work;
    work[kind] = amount;
    return Add(work);
  }
  if (!Recording()) return;
  if (!(amount >= 0 && amount <= kMaxAmount)) {
    return Fault(ErrorKind::kBadWork, [&] {
      return Format("a count of {} = {} was dropped: amounts must be from 0 to {}", CleanName(unit),
                    Shortest(amount), Shortest(kMaxAmount));
    });
  }
  try {
    if (unit.empty()) Fault(ErrorKind::kBadName, "a unit with no name is counted as 'unnamed'");
    std::optional<int> index = names_.units.Find(unit);
    if (!index) Change([&] { index = names_.units.FindOrAdd(unit); });
    if (!index) {
      return Fault(ErrorKind::kLimit, [&] {
        return Format("unit '{}' was dropped: a run keeps at most {}", CleanName(unit), kMaxUnits);
      });
    }
    if (amount == 0) return;
    if (ledger_.InStep() && IsOwner()) {
      ledger_.AddUnits(*index, amount);
    } else {
      Change([&] { ledger_.AddUnits(*index, amount); });
    }
    if (prefix() == 0) Fault(ErrorKind::kWorkOutsidePhase, kWorkWithoutRate);
  } catch (const std::bad_alloc&) {
    Count(ErrorKind::kLimit);
  }
}

void Account::AddDevicePart(int prefix, int part, Duration time) {
  device_time_[prefix].parts[part] += time.count();
}

}  // namespace steptare::internal
