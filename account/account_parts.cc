// Parts and units: their names, and what their hot paths decline.
#include "account/account.h"

namespace steptare::internal {

int Account::FindPart(std::string_view name) noexcept {
  int index = kOverflowPart;
  try {
    if (name.empty())
      Fault(ErrorKind::kBadName, [] { return "a part with no name is booked as 'unnamed'"; });
    if (const auto found = part_names_.Find(name)) return *found;
    if (part_names_.size() == kMaxParts) {
      Fault(ErrorKind::kLimit, [&] {
        return "part '" + CleanName(name) + "' is over the limit of " +
               std::to_string(kMaxOwnParts) + " parts, and is booked as 'overflow'";
      });
      return index;
    }
    TryChange([&] {
      const auto found = part_names_.Find(name);
      if (found || part_names_.size() < kMaxParts) index = found ? *found : part_names_.Add(name);
    });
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
      return "a part was ignored: at most " + std::to_string(kMaxPartDepth) +
             " can be open at once";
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
    Amounts amounts{};
    amounts[static_cast<std::size_t>(kind)] = amount;
    return Add({amounts[0], amounts[1], amounts[2], amounts[3], amounts[4]});
  }
  if (!Recording()) return;
  if (!(amount >= 0 && amount <= kMaxAmount)) {
    return Fault(ErrorKind::kBadWork, [&] {
      return "a count of " + CleanName(unit) + " = " + Shortest(amount) +
             " was dropped: amounts must be from 0 to " + Shortest(kMaxAmount);
    });
  }
  try {
    if (unit.empty())
      Fault(ErrorKind::kBadName, [] { return "a unit with no name is counted as 'unnamed'"; });
    std::optional<int> index = unit_names_.Find(unit);
    if (!index) {
      Change([&] {
        index = unit_names_.Find(unit);
        if (!index && unit_names_.size() < kMaxUnits) index = unit_names_.Add(unit);
      });
    }
    if (!index) {
      return Fault(ErrorKind::kLimit, [&] {
        return "unit '" + CleanName(unit) + "' was dropped: a run keeps at most " +
               std::to_string(kMaxUnits);
      });
    }
    if (amount == 0) return;
    if (ledger_.InStep() && IsOwner()) {
      ledger_.AddUnits(*index, amount);
    } else {
      Change([&] { ledger_.AddUnits(*index, amount); });
    }
    if (prefix() != 0) return;
    Fault(ErrorKind::kWorkOutsidePhase, [] {
      return "work was counted outside every phase, so it has no rate: count it inside a loop or "
             "phase";
    });
  } catch (const std::bad_alloc&) {
    Count(ErrorKind::kLimit);
  }
}

void Account::AddDevicePart(int prefix, int part, Duration time) {
  device_time_[prefix].parts[part] += time.count();
}

}  // namespace steptare::internal
