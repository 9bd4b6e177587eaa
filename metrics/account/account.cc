// Recording: the owner's side of the account.
#include "metrics/account/account.h"

#include <utility>

#include "steptare/logging.h"
#include "steptare/summary.h"

namespace steptare::internal {
namespace {

constexpr std::string_view kOverflowPrefix = "overflow";

}  // namespace

Account::Account(AccountOptions options)
    : clock_(options.clock.get()), start_(ReadClock()), options_(std::move(options)) {
  prefixes_.Add(kNoPrefix);
  summary_names_.emplace_back(kNoPrefix);
  ledger_.AddPrefix(/*advances_global_step=*/false);
  ledger_.SetGlobalStep(options_.first_step);
  backends_.Add("manual");
}

Account::Change::Change(Account& account) : account_(account) {
  account.Lock();
  // A reader may have extended the scope that is about to end. It must see the lock before the
  // clock is read, or the end could fall before what it has shown.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const unsigned attention = account.attention_;
  if ((attention & kSpansWaiting) != 0) account.DrainSpans();
  account.ledger_.Advance(account.ReadClock() - account.start_);
  if ((attention & kCopyWanted) != 0) {
    account.handed_over_.CopyFrom(account.ledger_);
    account.attention_ &= ~kCopyWanted;
  }
}

Account::Change::~Change() { account_.Unlock(); }

bool Account::Own() noexcept {
  const void* nobody = nullptr;
  if (IsOwner() || owner_.compare_exchange_strong(nobody, ThisThread())) return true;
  Fault(ErrorKind::kSecondThread, [] {
    return "a second thread tried to record, and was ignored: only the thread that first records "
           "may open scopes or add work";
  });
  return false;
}

void Account::Count(ErrorKind kind, std::int64_t times) noexcept {
  errors_[static_cast<std::size_t>(kind)] += times;
}

void Account::LogFault(ErrorKind kind, const std::string& message) {
  Log(LogLevel::kWarning, message + " (said once; counted as " + std::string(Name(kind)) + ")");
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
    if (name.empty()) {
      Fault(ErrorKind::kBadName, [] { return "an empty prefix is booked as 'unnamed'"; });
    }
    if (const auto found = prefixes_.Find(name)) return *found;
    if (prefixes_.size() >= kMaxPrefixes - 1) {
      Fault(ErrorKind::kLimit, [&] {
        return "prefix '" + CleanName(name) + "' is over the limit of " +
               std::to_string(kMaxPrefixes - 2) + " prefixes, and is booked as 'overflow'";
      });
      name = kOverflowPrefix;
      if (const auto found = prefixes_.Find(name)) return *found;
    }
    const std::string clean = CleanName(name);
    summary_names_.push_back(SummaryName(clean, summary_names_));
    if (summary_names_.back() != clean) {
      Fault(ErrorKind::kSummaryKey, [&] {
        return "the summary keys of prefix '" + clean +
               "' would collide with another's, so it is '" + summary_names_.back() + "' there";
      });
    }
    const int index = prefixes_.Add(name);
    const Change change(*this);
    ledger_.AddPrefix(clean == options_.global_step_prefix);
    return index;
  } catch (const std::bad_alloc&) {
    Count(ErrorKind::kLimit);
    return 0;
  }
}

template <typename Opener>
ScopeId Account::Open(Opener opener) noexcept {
  ScopeId id = 0;
  {
    const Change change(*this);
    id = opener();
  }
  if (id == 0) {
    Fault(ErrorKind::kLimit, [] {
      return "a scope was ignored: at most " + std::to_string(kMaxDepth) + " can be open at once";
    });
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
  return Recording() ? Open([&] { return ledger_.OpenStep(*this); }) : 0;
}

ScopeId Account::OpenCategory(Category category) noexcept {
  return Recording() ? Open([&] { return ledger_.OpenCategory(category, *this); }) : 0;
}

// Runs `action` with `id` as the innermost scope, unless that was closed with its parent.
template <typename Action>
void Account::Within(ScopeId id, Action action) noexcept {
  if (id == 0 || !Recording() || !ledger_.IsOpen(id)) return;
  bool left_open = false;
  {
    const Change change(*this);
    left_open = ledger_.CloseInside(id, *this);
    action();
  }
  if (left_open) {
    Fault(ErrorKind::kScopeOrder, [] {
      return "a scope or loop was still open when the one around it ended, and was closed with it";
    });
  }
}

void Account::Close(ScopeId id, bool early) noexcept {
  Within(id, [&] { ledger_.CloseInnermost(early, *this); });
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

void Account::AddSlowly(const Work& work) noexcept {
  if (Recording()) AddTo({.prefix = -1}, work);
}

std::optional<StepRef> Account::ClaimStep() noexcept {
  if (!Recording()) return std::nullopt;
  const Change change(*this);
  return ledger_.ClaimStep();
}

// A negative prefix stands for the step that is current.
void Account::AddTo(StepRef step, const Work& work) noexcept {
  if (!Recording()) return;
  const Amounts amounts = AmountsOf(work);
  for (std::size_t kind = 0; kind < amounts.size(); ++kind) {
    if (amounts[kind] >= 0 && amounts[kind] <= kMaxAmount) continue;
    Fault(ErrorKind::kBadWork, [&] {
      return "work with " + std::string(Name(kWorkKinds[kind])) + " = " + Shortest(amounts[kind]) +
             " was dropped: amounts must be from 0 to " + Shortest(kMaxAmount);
    });
    return;
  }
  if (amounts == Amounts{}) return;
  {
    const Change change(*this);
    if (step.prefix < 0) step = ledger_.ClaimStep();
    ledger_.AddTo(step, amounts);
  }
  if (step.prefix == 0) {
    Fault(ErrorKind::kWorkOutsidePhase, [] {
      return "work was added outside every phase, so it has no rate: add it inside a loop or phase";
    });
  }
}

void Account::Record(std::string_view name, double value, std::optional<int> prefix) noexcept {
  if (!Recording()) return;
  try {
    if (name.empty()) {
      Fault(ErrorKind::kBadName, [] { return "a scalar with no name is recorded as 'unnamed'"; });
    }
    const int group = prefix.value_or(this->prefix());
    if (const auto found = scalar_names_.Find(name, group)) {
      scalars_[*found].store(value, std::memory_order_relaxed);
    } else if (scalar_names_.size() < kMaxScalars) {
      scalars_[scalar_names_.size()] = value;
      scalar_names_.Add(name, group);
    } else {
      Fault(ErrorKind::kLimit, [&] {
        return "scalar '" + CleanName(name) + "' was dropped: a run keeps at most " +
               std::to_string(kMaxScalars);
      });
    }
  } catch (const std::bad_alloc&) {
    Count(ErrorKind::kLimit);
  }
}

void Account::NoteDrain(Duration wait) noexcept {
  if (!Recording()) return;
  const Change change(*this);
  ledger_.NoteDrain(wait.count());
}

void Account::SetGlobalStep(std::int64_t step) noexcept {
  if (!Recording()) return;
  const Change change(*this);
  ledger_.SetGlobalStep(step);
}

void Account::AddDeviceTime(int prefix, Duration busy, Duration idle) {
  device_time_[prefix].busy += busy.count();
  device_time_[prefix].idle += idle.count();
}

}  // namespace steptare::internal
