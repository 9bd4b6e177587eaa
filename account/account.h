// A ledger shared between threads, with its clock, names and fault counters.
//
// The owner, the thread that recorded last, writes under a sequence lock and waits for no reader.
// Readers copy the ledger and pay for consistency. Compile spans come from any thread through a
// queue, which the owner drains when a flag says so. docs/internals.md has the reasoning.
// Nothing here throws but the constructor and the readers, and those only for lack of memory.
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <atomic>
#include <ctime>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "account/faults.h"
#include "account/ledger/ledger.h"
#include "account/names.h"
#include "account/reader.h"
#include "account/ring.h"
#include "account/span_queue.h"
#include "base/process/blocked_signals.h"
#include "base/process/thread_id.h"
#include "steptare/tare_event.h"

namespace steptare::internal {

struct AccountOptions {
  Identity identity;
  std::shared_ptr<const Clock> clock;
  std::int64_t first_step = 0;
  std::string global_step_prefix = "train";
  std::optional<double> peak_flops_per_second;
  Duration start_up{};
};

class Account final : public Faults, private PieceSink {
 public:
  explicit Account(AccountOptions options);

  // Recording (account.cc). The call of a thread that cannot become the owner is counted and
  // dropped.
  ScopeId OpenPhase(std::string_view prefix) noexcept;
  ScopeId OpenLoop(std::string_view prefix, std::int64_t batches_per_step) noexcept;
  ScopeId OpenStep() noexcept;
  ScopeId OpenCategory(Category category) noexcept;
  void Close(ScopeId id, bool early) noexcept;
  void BeginFetching(ScopeId loop) noexcept;
  void BeginBody(ScopeId loop) noexcept;
  void EndBody(ScopeId loop) noexcept;
  void Add(const Work& work) noexcept;
  // Work of the step under way that was counted for the program, and yields to what that states.
  void AddInferred(const Work& work) noexcept;
  std::optional<StepRef> ClaimStep() noexcept;
  void AddTo(StepRef step, const Work& work) noexcept;
  void NoteDrain(Duration wait) noexcept;
  // To the innermost prefix, unless it is `of` another's step.
  void Record(std::string_view name, double value, std::optional<StepRef> of = {}) noexcept;
  // For the inference of a loop: one change, by `action(ledger, sink)`, if the caller may make it.
  template <typename Action>
  void Infer(Action action) {
    const auto change = [&] { action(ledger_, static_cast<PieceSink&>(*this)); };
    if (!serial_ || !ChangeParts([&](Time now) { ledger_.Advance(now), change(); }))
      TryChange(change);
  }
  int PrefixIndex(std::string_view name) noexcept;
  void SetGlobalStep(std::int64_t step) noexcept;

  void SetFetching(bool fetching) { ledger_.SetFetching(fetching); }

  // Parts and units (account_parts.cc). A part that is `found` on another thread than the owner's
  // is passed over. One by name needs Own().
  ScopeId OpenPart(std::string_view name) noexcept;
  ScopeId OpenPart(int part, bool found) noexcept;
  void ClosePart(ScopeId id) noexcept;
  void AddUnits(std::string_view unit, double amount) noexcept;

  // Whose turn it is (account_turns.cc). Any thread may take the account between loops and steps;
  // inside one, only a thread that comes `through` the innermost scope, or that outlives the owner.
  bool Own(ScopeId through = 0) noexcept { return IsOwner() || TakeOver(through); }
  bool IsOwner() const { return owner_.load(std::memory_order_relaxed) == ThisThread(); }
  // The system's number for the owner, or for the thread that made the account.
  pid_t loop_thread() const { return owner_id_; }
  // As Own, with a refusal counted.
  bool Recording() noexcept { return !finished() && (Own() || Refuse()); }
  // For a host that records under a lock of its own, as Python does, so that the owner is not on
  // the hot path while another thread calls. The thread that opened a loop may then always take it
  // back, and any may come through kAnyScope.
  void AssumeSerialCalls() { serial_ = true; }
  bool serial() const { return serial_; }
  static constexpr ScopeId kAnyScope = -1;
  // The owner; or the thread that made the account, while nothing is open.
  bool OnLoopThread() const;

  // These need Own().
  int prefix() const { return static_cast<int>(ledger_.prefix()); }
  bool InStep() const { return ledger_.InStep(); }
  bool IsOpen(ScopeId id) const { return ledger_.IsOpen(id); }
  std::int64_t global_step() const { return ledger_.GlobalStep(); }
  const Ledger& ledger() const { return ledger_; }

  // Compile spans, from any thread. WithSpans calls `action(spans, now)` under their lock, and the
  // owner learns of what that has sent before the lock is let go. False in the child of a fork, and
  // where memory ran out.
  template <typename Action>
  bool WithSpans(Action action) noexcept;
  // Follows each edge or report of a blocking span.
  void AfterSend(bool sent) noexcept;

  // Reading, from any thread.
  Snapshot Read();
  // The times alone, as they would be if the run ended now: none is pending.
  Snapshot ReadAsEnded() { return reader_.ReadAsEnded(); }
  // Where the loop is, with the names of its prefix and part.
  std::pair<Place, Wait> Where() { return reader_.Where(); }
  // The same in some nanoseconds and with no lock, for a sampler. At an edge it may be of both
  // sides.
  struct Glimpse {
    Place place;
    std::int64_t steps = 0;
    bool follows_forward = false;
  };
  Glimpse Glance() const;
  Wait Named(const Place& place) const;
  // Ends the account; later readings are the same but for errors and notes. With `in_passing` the
  // caller never becomes the owner.
  void Finish(bool in_passing = false);
  // The tare that ended since the last call. One thread at a time.
  std::vector<TareEvent> TakeEvents() { return reader_.TakeEvents(); }

  // From any thread.
  void SetRecompileLimitReached() { recompile_limit_reached_ = true; }
  // A peak that the program gave stays.
  void SetPeak(double flops_per_second) { found_peak_ = flops_per_second; }
  void SetTotalSteps(std::int64_t steps) { total_steps_ = steps; }
  void CountReduction() { ++reductions_[prefix()]; }
  void AddDeviceTime(int prefix, Duration busy, Duration idle);
  void AddDevicePart(int prefix, int part, Duration time);
  // Changes the world view, and the kNoted fields (by a prefix's index), that readings carry.
  // `change` gives false at a limit.
  void Annotate(const std::function<bool(Snapshot& notes)>& change) noexcept {
    reader_.Annotate(change);
  }
  bool finished() const { return (attention_ & kFinished) != 0; }
  Duration Now() const { return Duration(ReadClock()); }
  Duration start() const { return Duration(start_); }
  Duration Elapsed() const { return Now() - start(); }
  const AccountOptions& options() const { return options_; }
  // In the child of a fork, where a lock may be held for good, spans are ignored.
  bool Forked() const { return getpid() != process_; }
  bool IsInMidChange() const { return sequence_ % 2 != 0 || gate_ != nullptr; }

 private:
  friend class AccountReader;

  // Why the owner must leave the hot path.
  enum Attention : unsigned { kSpansWaiting = 1, kCopyWanted = 2, kFinished = 4 };

  struct QueuedPiece {
    Piece piece;
    std::unique_ptr<CompileDetails> details;
  };
  struct DeviceTime {
    std::atomic<std::int64_t> busy{0};
    std::atomic<std::int64_t> idle{0};
    std::array<std::atomic<std::int64_t>, kMaxParts> parts{};
  };

  // Keeps other threads from becoming the owner. False if the thread that has the gate may never
  // come back: it is the caller, interrupted by a signal, or it was left behind by a fork.
  class Gate {
   public:
    explicit Gate(Account& account);
    ~Gate() {
      if (passed_) account_.gate_.store(nullptr, std::memory_order_release);
    }
    Gate(const Gate&) = delete;
    Gate& operator=(const Gate&) = delete;
    explicit operator bool() const { return passed_; }

   private:
    Account& account_;
    bool passed_ = true;
  };

  // How often a thread looks at a lock that stands still before it gives up: for about a second.
  static constexpr int kPatience = 10'000;
  static constexpr std::chrono::microseconds kPause{20};

  static constexpr std::string_view kWorkWithoutRate =
      "work was added outside every phase, so it has no rate: add it inside a loop or phase";

  bool TakeOver(ScopeId through) noexcept;
  // These need the gate. Admit makes the caller the owner, if it may be.
  bool Admit(ScopeId through);
  void BeginChange();
  // One change of the ledger off the hot path: locks, applies waiting spans and advances. False if
  // the caller may not make one; Change counts that.
  template <typename Action>
  bool TryChange(Action action, ScopeId through = 0);
  template <typename Action>
  bool Change(Action action, ScopeId through = 0);
  bool Refuse() noexcept;
  // Takes one of the mutexes, and no signal meanwhile: its handler may call exit(), which reads.
  struct Locked {
    Locked(const Account& account, std::mutex& mutex) : lock(mutex, std::defer_lock) {
      if (!account.Forked()) lock.lock();
    }
    BlockedSignals blocked;
    std::unique_lock<std::mutex> lock;
  };

  static const void* ThisThread() { return __builtin_thread_pointer(); }
  // Expires when the calling thread ends.
  static std::weak_ptr<void> ThisThreadsLife();
  Time ReadClock() const;
  void Lock();
  void Unlock();
  template <Category From>
  bool ContinueStreak(ScopeId loop);
  template <typename Action>
  void Within(ScopeId id, Action action) noexcept;
  template <typename Opener>
  ScopeId Open(Opener opener) noexcept;
  void BeginBodySlowly(ScopeId loop) noexcept;
  void EndBodySlowly(ScopeId loop) noexcept;
  template <typename Action>
  bool ChangeParts(Action action);
  int FindPart(std::string_view name) noexcept;
  ScopeId OpenPartSlowly(int part, bool found) noexcept;
  void ClosePartSlowly(ScopeId id) noexcept;
  void AddSlowly(const Work& work) noexcept;
  void Take(const Piece& piece) override;

  // What the hot path touches comes first.
  std::atomic<const void*> owner_{nullptr};
  std::atomic<std::uint64_t> sequence_{0};
  std::atomic<unsigned> attention_{0};
  const Clock* const clock_;
  const Time start_;
  Ledger ledger_;

  const AccountOptions options_;
  const void* const creator_ = ThisThread();
  std::atomic<const void*> gate_{nullptr};  // The thread that has it.
  std::weak_ptr<void> owner_alive_ = ThisThreadsLife();
  std::atomic<pid_t> owner_id_{ThreadId()};
  const void* opener_ = nullptr;  // Of the outermost loop or step.
  bool serial_ = false;
  const pid_t process_ = getpid();
  NameTables names_;
  std::array<DeviceTime, kMaxPrefixes> device_time_;
  std::array<std::atomic<std::int64_t>, kMaxPrefixes> reductions_{};
  std::atomic<bool> recompile_limit_reached_{false};
  std::atomic<std::int64_t> total_steps_{0};
  std::atomic<double> found_peak_{0};
  Ring<QueuedPiece> pieces_{kEventQueueSize};
  std::unique_ptr<CompileDetails> details_;  // Of the compile being booked.

  // Senders and readers read the clock under this lock, which puts them in one order.
  std::mutex span_mutex_;
  SpanQueue spans_{*this};
  AccountReader reader_{*this};
};

[[gnu::always_inline]] inline Time ReadSteadyClock() {
  timespec now;  // What steady_clock reads, less a call.
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

[[gnu::always_inline]] inline Time Account::ReadClock() const {
  return clock_ != nullptr ? clock_->Now().count() : ReadSteadyClock();
}

inline void Account::Lock() {
  sequence_.store(sequence_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_release);
}

inline void Account::Unlock() {
  sequence_.store(sequence_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

template <Category From>
[[gnu::always_inline]] inline bool Account::ContinueStreak(ScopeId loop) {
  if (!IsOwner() || !ledger_.InStreak(loop, From)) [[unlikely]]
    return false;
  Lock();
  bool done = attention_.load(std::memory_order_relaxed) == 0;
  if (done) [[likely]] {
    Time now = 0;
    if (clock_ == nullptr) [[likely]] {
      now = ReadSteadyClock() - start_;
    } else {
      now = std::max(ReadClock() - start_, ledger_.now());
    }
    if constexpr (From == Category::kDataWait) {
      ledger_.BeginStreakBody(now);
    } else {
      done = ledger_.EndStreakBody(now);
    }
  }
  Unlock();
  return done;
}

[[gnu::always_inline]] inline void Account::BeginBody(ScopeId loop) noexcept {
  if (!ContinueStreak<Category::kDataWait>(loop)) [[unlikely]]
    BeginBodySlowly(loop);
}

[[gnu::always_inline]] inline void Account::EndBody(ScopeId loop) noexcept {
  if (!ContinueStreak<Category::kStep>(loop)) [[unlikely]]
    EndBodySlowly(loop);
}

// Without the gate, where no other thread can become the owner meanwhile. It may decline.
template <typename Action>
[[gnu::always_inline]] inline bool Account::ChangeParts(Action action) {
  const bool is_safe = serial_ || ledger_.InStep();
  std::atomic_thread_fence(std::memory_order_acquire);
  if (!is_safe || !IsOwner() || sequence_.load(std::memory_order_relaxed) % 2 != 0) [[unlikely]]
    return false;
  Lock();
  const bool done = attention_.load(std::memory_order_relaxed) == 0;
  if (done) [[likely]]
    action(ReadClock() - start_);
  Unlock();
  return done;
}

[[gnu::always_inline]] inline ScopeId Account::OpenPart(std::string_view name) noexcept {
  if (name.empty()) [[unlikely]]
    return OpenPartSlowly(FindPart(name), /*found=*/false);
  auto& recent =
      names_.recent_parts[(name.size() * 5 + name.front() + name.back() * std::size_t{3}) %
                          names_.recent_parts.size()];
  ScopeId id = 0;
  // After the clock is read, the processor can compare the names while it still works out `now`.
  ChangeParts([&](Time now) __attribute__((always_inline)) {
    const int part = recent.load(std::memory_order_relaxed);
    if (names_.parts[part].given == name) [[likely]]
      id = ledger_.OpenPart(now, part, /*found=*/false);
  });
  if (id != 0) [[likely]]
    return id;
  const int part = FindPart(name);
  recent.store(part, std::memory_order_relaxed);
  return OpenPartSlowly(part, /*found=*/false);
}

[[gnu::always_inline]] inline ScopeId Account::OpenPart(int part, bool found) noexcept {
  ScopeId id = 0;
  ChangeParts([&](Time now)
                  __attribute__((always_inline)) { id = ledger_.OpenPart(now, part, found); });
  return id != 0 ? id : OpenPartSlowly(part, found);
}

[[gnu::always_inline]] inline void Account::ClosePart(ScopeId id) noexcept {
  if (!ChangeParts([&](Time now) __attribute__((always_inline)) { ledger_.ClosePart(now, id); }))
      [[unlikely]]
    ClosePartSlowly(id);
}

inline Amounts AmountsOf(const Work& work) {
  return {work.samples.value, work.tokens.value, work.padded_tokens.value, work.loss_tokens.value,
          work.flops.value};
}

[[gnu::always_inline]] inline void Account::Add(const Work& work) noexcept {
  // As integers, negative and non-finite amounts are all larger than the limit.
  const auto bits = [](Amount amount) { return std::bit_cast<std::uint64_t>(amount.value); };
  constexpr auto kLimit = std::bit_cast<std::uint64_t>(kMaxAmount);
  // In this order: between steps the account can be taken, and the step then be another thread's.
  const bool in_step = ledger_.InStep();
  std::atomic_thread_fence(std::memory_order_acquire);
  if (!in_step || !IsOwner() || ledger_.prefix() == 0 || bits(work.samples) > kLimit ||
      bits(work.tokens) > kLimit || bits(work.padded_tokens) > kLimit ||
      bits(work.loss_tokens) > kLimit || bits(work.flops) > kLimit) [[unlikely]] {
    AddSlowly(work);
    return;
  }
  const auto add = [&](WorkKind kind, Amount amount) {
    if (bits(amount) != 0) ledger_.AddInStep(kind, amount.value);
  };
  add(WorkKind::kSamples, work.samples);
  add(WorkKind::kTokens, work.tokens);
  add(WorkKind::kPaddedTokens, work.padded_tokens);
  add(WorkKind::kLossTokens, work.loss_tokens);
  add(WorkKind::kFlops, work.flops);
}

template <typename Action>
bool Account::TryChange(Action action, ScopeId through) {
  const Gate gate(*this);
  if (!gate || finished() || !Admit(through)) return false;
  BeginChange();
  const std::unique_ptr<Account, decltype([](Account* self) { self->Unlock(); })> locked(this);
  action();
  return true;
}

template <typename Action>
bool Account::Change(Action action, ScopeId through) {
  return TryChange(action, through) || Refuse();
}

template <typename Action>
bool Account::WithSpans(Action action) noexcept try {
  if (Forked()) return false;
  const Locked lock(*this, span_mutex_);
  const std::int64_t before = spans_.sent();
  action(spans_, ReadClock() - start_);
  if (spans_.sent() != before) attention_ |= kSpansWaiting;
  return true;
} catch (const std::bad_alloc&) {
  Count(ErrorKind::kLimit);
  return false;
}

}  // namespace steptare::internal
