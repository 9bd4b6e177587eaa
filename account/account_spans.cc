// Compile spans: from any thread into the queue, and from there into a ledger.
#include <algorithm>
#include <utility>

#include "account/account.h"
#include "base/process/secrets.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxDetailBytes = 1024;

std::unique_ptr<CompileDetails> Keep(CompileDetails details) {
  if (details == CompileDetails{}) return nullptr;
  details.function = ValidUtf8(WithShortPaths(details.function), kMaxDetailBytes);
  details.reason = ValidUtf8(WithShortPaths(WithoutSecrets(details.reason)), kMaxDetailBytes);
  return std::make_unique<CompileDetails>(std::move(details));
}

}  // namespace

// Needs span_mutex_.
int Account::BackendIndex(std::string_view name) {
  if (const auto found = backends_.Find(name)) return *found;
  if (backends_.size() < kMaxBackends - 1) return backends_.Add(name);
  Count(ErrorKind::kLimit);
  const auto overflow = backends_.Find("overflow");
  return overflow ? *overflow : backends_.Add("overflow");
}

// Needs span_mutex_.
void Account::NoteReason(const CompileDetails* details) {
  if (details == nullptr || details->reason.empty()) return;
  try {
    recompile_reason_ =
        details->function + (details->function.empty() ? "" : ": ") + details->reason;
  } catch (const std::bad_alloc&) {
    Count(ErrorKind::kLimit);
  }
}

// Needs span_mutex_. Every message but an end leaves room for one.
bool Account::Send(SpanMessage message, std::int64_t room_needed) {
  if (spans_.Room() < room_needed) return false;
  NoteReason(message.details.get());
  message.at = ReadClock() - start_;
  spans_.Push(std::move(message));
  attention_ |= kSpansWaiting;
  return true;
}

void Account::AfterSend(bool sent) noexcept {
  if (!sent) {
    Fault(ErrorKind::kQueueOverflow, [] {
      return "a compile was not booked: other threads reported over " +
             std::to_string(kSpanQueueSize / 2) + " while the loop recorded nothing";
    });
  }
  // Before the first scope nobody owns the account, and nobody would empty the queue.
  if (IsOwner() || (OnLoopThread() && spans_.Room() < kSpanQueueSize / 2)) TryChange([] {});
}

bool Account::BeginSpan(std::string_view backend, bool blocking) noexcept {
  if (Forked() || finished()) return false;
  bool sent = true;
  try {
    const Locked lock(*this, span_mutex_);
    const int index = BackendIndex(backend);
    if (!blocking) {
      if (background_spans_++ == 0) background_since_ = ReadClock();
      return true;
    }
    if (blocking_spans_ == 0) sent = Send({.kind = SpanMessage::kBegin, .backend = index}, 2);
    if (sent) ++blocking_spans_;
  } catch (const std::bad_alloc&) {
    sent = false;
  }
  AfterSend(sent);
  return sent;
}

void Account::EndSpan(bool blocking, CompileDetails details) noexcept {
  if (Forked()) return;
  SpanMessage message{.kind = SpanMessage::kEnd};
  try {
    message.details = Keep(std::move(details));
  } catch (const std::bad_alloc&) {
    Count(ErrorKind::kLimit);
  }
  {
    const Locked lock(*this, span_mutex_);
    if (!blocking) {
      if (--background_spans_ == 0) background_ += ReadClock() - background_since_;
      return;
    }
    if (--blocking_spans_ == 0) {
      Send(std::move(message), 1);
    } else if (message.details != nullptr) {
      message.kind = SpanMessage::kNote;
      Send(std::move(message), 2);
    }
  }
  AfterSend(true);
}

void Account::ReportSpan(std::string_view backend, bool blocking, Duration start, Duration end,
                         CompileDetails details) noexcept {
  if (Forked() || finished()) return;
  // A year before the run began is no compile, but a time from some other clock.
  constexpr Duration kMaxAge = std::chrono::years(1);
  const Duration now = Now();
  if (end < start || start > now || start < Duration(start_) - kMaxAge) {
    Fault(ErrorKind::kBadSpan, [&] {
      return "a compile from " + Shortest(Seconds(start)) + " s to " + Shortest(Seconds(end)) +
             " s was dropped: give its start and then its end on the run's clock, now at " +
             Shortest(Seconds(now)) + " s";
    });
    return;
  }
  end = std::min(end, now);
  bool sent = false;
  try {
    SpanMessage message{.kind = SpanMessage::kAfterTheFact,
                        .start = start.count() - start_,
                        .end = end.count() - start_,
                        .details = Keep(std::move(details))};
    const Locked lock(*this, span_mutex_);
    message.backend = BackendIndex(backend);
    if (!blocking) {
      background_ += (end - start).count();
      return;
    }
    sent = Send(std::move(message), 2);
  } catch (const std::bad_alloc&) {
    sent = false;
  }
  AfterSend(sent);
}

void Account::SetQuality(std::string_view backend, Quality quality) noexcept {
  if (Forked()) return;
  try {
    const Locked lock(*this, span_mutex_);
    const int index = BackendIndex(backend);
    qualities_[index] = quality;
    watch_ends_[index].reset();
    unwatched_[index] = false;
  } catch (const std::bad_alloc&) {
    Count(ErrorKind::kLimit);
  }
}

void Account::EndWatch(std::string_view backend) noexcept {
  if (Forked()) return;
  try {
    const Locked lock(*this, span_mutex_);
    watch_ends_[BackendIndex(backend)] = ReadClock() - start_;
  } catch (const std::bad_alloc&) {
    Count(ErrorKind::kLimit);
  }
}

void Account::SetUnwatched(std::string_view backend) noexcept {
  if (Forked()) return;
  try {
    const Locked lock(*this, span_mutex_);
    const int index = BackendIndex(backend);
    if (qualities_[index]) return;
    qualities_[index] = Quality::kOff;
    unwatched_[index] = true;
  } catch (const std::bad_alloc&) {
    Count(ErrorKind::kLimit);
  }
}

void Account::Apply(const SpanMessage& message, Ledger& ledger, PieceSink& sink) {
  ledger.Advance(message.at);
  if (message.kind == SpanMessage::kBegin) ledger.BeginCompile(message.backend, sink);
  if (message.kind == SpanMessage::kEnd) ledger.EndCompile(sink);
  if (message.kind == SpanMessage::kAfterTheFact) {
    ledger.MoveToCompile(message.start, message.end, message.backend, sink);
  }
  ledger.spans_applied += 1;
}

void Account::DrainSpans() {
  attention_ &= ~kSpansWaiting;
  for (const std::int64_t end = spans_.end(); ledger_.spans_applied < end;) {
    SpanMessage& message = spans_[ledger_.spans_applied];
    if (message.details != nullptr) details_ = std::move(message.details);
    Apply(message, ledger_, *this);
    if (message.kind != SpanMessage::kNote) details_ = nullptr;
  }
  spans_.ReleaseBefore(ledger_.spans_applied);
}

}  // namespace steptare::internal
