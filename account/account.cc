// Recording: the owner's side of the account.
#include "account/account.h"

#include <utility>

#include "account/snapshot/summary_keys.h"
#include "base/text/format.h"

namespace steptare::internal {
namespace {

constexpr std::string_view kOverflowPrefix = "overflow";

}  // namespace

Account::Account(AccountOptions options)
    : clock_(options.clock.get()),
      start_(ReadClock() - options.start_up.count()),
      options_(std::move(options)) {
  names_.prefixes.Add(kNoPrefix);
  names_.in_summary.emplace_back(kNoPrefix);
  ledger_.AddPrefix(/*advances_global_step=*/false);
  ledger_.SetGlobalStep(options_.first_step);
  for (const char* part : kPartNames) names_.parts.Add(part);
  reader_.Begin();
}

Snapshot Account::Read() {
  // The owner is not compiling while it reads, so outside a step nothing need stay pending.
  if (IsOwner()) TryChange([&] { ledger_.Settle(); });
  return reader_.Read();
}

void Account::Finish(bool in_passing) {
  if (!in_passing) TryChange([&] { ledger_.CloseAll(*this); });
  reader_.Finish();
}

void Account::Take(const Piece& piece) {
  QueuedPiece queued{piece, nullptr};
  if (piece.category == static_cast<int>(Category::kCompile)) queued.details = std::move(details_);
  if (pieces_.Room() > 0) {
    pieces_.Push(std::move(queued));
  } else {
    Count(ErrorKind::kQueueOverflow);
  }
}

int Account::PrefixIndex(std::string_view name) noexcept {
  try {
    if (name.empty()) Fault(ErrorKind::kBadName, "an empty prefix is counted as 'unnamed'");
    if (const auto found = names_.prefixes.Find(name)) return *found;
    // The prefix that advances the global step has its room, however late it comes.
    if (names_.prefixes.size() >= kMaxPrefixes - 2 &&
        CleanName(name) != options_.global_step_prefix) {
      Fault(ErrorKind::kLimit, [&] {
        return Format("prefix '{}' is over the limit of {} prefixes, and is counted as 'overflow'",
                      CleanName(name), kMaxPrefixes - 3);
      });
      name = kOverflowPrefix;
      if (const auto found = names_.prefixes.Find(name)) return *found;
    }
    const std::string clean = CleanName(name);
    std::string in_summary = clean;
    int index = 0;
    Change([&] {
      if (const auto found = names_.prefixes.Find(name);
          found || names_.prefixes.size() == kMaxPrefixes) {
        index = found.value_or(0);  // Another thread has just added one.
        return;
      }
      in_summary = names_.in_summary.emplace_back(SummaryName(clean, names_.in_summary));
      index = names_.prefixes.Add(name);
      ledger_.AddPrefix(clean == options_.global_step_prefix);
    });
    if (in_summary != clean) {
      Fault(ErrorKind::kSummaryKey, [&] {
        return Format(
            "prefix '{}' is called '{}' in the summary, where its keys would clash with another's",
            clean, in_summary);
      });
    }
    return index;
  } catch (const std::bad_alloc&) {
    Count(ErrorKind::kLimit);
    return 0;
  }
}

template <typename Opener>
ScopeId Account::Open(Opener opener) noexcept {
  ScopeId id = 0;
  const bool allowed = Change([&] {
    if (!ledger_.InLoopOrStep()) opener_ = ThisThread();
    id = opener();
  });
  if (allowed && id == 0) {
    Fault(ErrorKind::kLimit,
          [] { return Format("a scope was ignored: at most {} can be open at once", kMaxDepth); });
  }
  return id;
}

ScopeId Account::OpenPhase(std::string_view prefix) noexcept {
  if (!Recording()) return 0;
  const int index = PrefixIndex(prefix);
  return Open([&] { return ledger_.OpenPhase(index, *this); });
}

ScopeId Account::OpenLoop(std::string_view prefix, std::int64_t batches_per_step) noexcept {
  if (!Recording()) return 0;
  const int index = PrefixIndex(prefix);
  return Open([&] { return ledger_.OpenLoop(index, batches_per_step, *this); });
}

ScopeId Account::OpenStep() noexcept {
  return Open([&] { return ledger_.OpenStep(*this); });
}

ScopeId Account::OpenCategory(Category category) noexcept {
  return Open([&] { return ledger_.OpenCategory(category, *this); });
}

// Runs `action` with `id` as the innermost scope, unless that was closed with its parent.
template <typename Action>
void Account::Within(ScopeId id, Action action) noexcept {
  if (!ledger_.IsOpen(id)) return;
  bool left_open = false;
  const auto change = [&] {
    if (!ledger_.IsOpen(id)) return;
    left_open = ledger_.CloseInside(id, *this);
    action();
  };
  Change(change, id);
  if (left_open) {
    Fault(ErrorKind::kScopeOrder,
          "a scope or loop was still open when the one around it ended, and was closed with it: "
          "close the inner one first");
  }
}

void Account::Close(ScopeId id, bool early) noexcept {
  bool later = false;
  if (!IsOwner() && !finished()) {
    const Gate gate(*this);
    later = gate && ledger_.IsOpen(id) && id != ledger_.Innermost();
    if (later) ledger_.CloseLater(id);
  }
  if (!later) return Within(id, [&] { ledger_.CloseInnermost(early, *this); });
  Fault(ErrorKind::kSecondThread,
        "a scope or loop was closed while another thread had one open inside it, so it stays open "
        "until the inner one ends");
}

void Account::BeginFetching(ScopeId loop) noexcept {
  Within(loop, [&] { ledger_.BeginFetching(); });
}

void Account::BeginBodySlowly(ScopeId loop) noexcept {
  Within(loop, [&] { ledger_.BeginBody(*this); });
}

void Account::EndBodySlowly(ScopeId loop) noexcept {
  Within(loop, [&] { ledger_.EndBody(*this); });
}

void Account::AddSlowly(const Work& work) noexcept { AddTo({.prefix = -1}, work); }

void Account::AddInferred(const Work& work) noexcept {
  TryChange([&] {
    const std::int64_t prefix = ledger_.prefix();
    const bool has_steps = ledger_.InStep() || ledger_.inferring();
    if (prefix != 0)
      ledger_.AddTo({prefix, ledger_.Steps(prefix) + (has_steps ? 1 : 0), true}, AmountsOf(work));
  });
}

std::optional<StepRef> Account::ClaimStep() noexcept {
  std::optional<StepRef> step;
  Change([&] { step = ledger_.ClaimStep(); });
  return step;
}

// A negative prefix stands for the step that is current.
void Account::AddTo(StepRef step, const Work& work) noexcept {
  if (!Recording()) return;
  const Amounts amounts = AmountsOf(work);
  for (std::size_t kind = 0; kind < amounts.size(); ++kind) {
    if (amounts[kind] >= 0 && amounts[kind] <= kMaxAmount) continue;
    Fault(ErrorKind::kBadWork, [&] {
      return Format("work with {} = {} was dropped: amounts must be from 0 to {}",
                    Name(kWorkKinds[kind]), Shortest(amounts[kind]), Shortest(kMaxAmount));
    });
    return;
  }
  if (amounts == Amounts{}) return;
  Change([&] {
    if (step.prefix < 0) step = ledger_.ClaimStep();
    ledger_.AddTo(step, amounts);
  });
  if (step.prefix == 0) Fault(ErrorKind::kWorkOutsidePhase, kWorkWithoutRate);
}

void Account::Record(std::string_view name, double value, std::optional<StepRef> of) noexcept {
  if (!Recording()) return;
  try {
    if (name.empty()) Fault(ErrorKind::kBadName, "a scalar with no name is recorded as 'unnamed'");
    const int group = of ? static_cast<int>(of->prefix) : prefix();
    const bool stated = !of || !of->inferred;
    if (const auto found = names_.scalars.Find(name, group)) {
      if (!stated && names_.scalars_stated[*found]) return;
      names_.scalars_stated[*found].store(stated, std::memory_order_relaxed);
      names_.scalar_values[*found].store(value, std::memory_order_relaxed);
    } else if (const int room = kMaxScalars + (name == "loss" ? kSpareScalars : 0);
               names_.scalars.size() < room) {
      Change([&] {
        if (names_.scalars.size() >= room || names_.scalars.Find(name, group)) return;
        names_.scalar_values[names_.scalars.size()] = value;
        names_.scalars_stated[names_.scalars.size()] = stated;
        names_.scalars.Add(name, group);
      });
    } else {
      Fault(ErrorKind::kLimit, [&] {
        return Format("scalar '{}' was dropped: a run keeps at most {}", CleanName(name),
                      kMaxScalars);
      });
    }
  } catch (const std::bad_alloc&) {
    Count(ErrorKind::kLimit);
  }
}

void Account::AfterSend(bool sent) noexcept {
  if (!sent) {
    Fault(ErrorKind::kQueueOverflow, [] {
      return Format(
          "a compile was not counted: other threads reported over {} compiles while the training "
          "loop recorded nothing",
          kSpanQueueSize / 2);
    });
  }
  // Before the first scope nobody owns the account, and nobody would empty the queue.
  if (IsOwner() || (OnLoopThread() && spans_.IsHalfFull())) TryChange([] {});
}

void Account::NoteDrain(Duration wait) noexcept {
  if (IsOwner()) TryChange([&] { ledger_.NoteDrain(wait.count()); });
}

void Account::SetGlobalStep(std::int64_t step) noexcept {
  Change([&] { ledger_.SetGlobalStep(step); });
}

void Account::AddDeviceTime(int prefix, Duration busy, Duration idle) {
  device_time_[prefix].busy += busy.count();
  device_time_[prefix].idle += idle.count();
}

}  // namespace steptare::internal
