#include "steptare/compile_sink.h"

#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <utility>

#include "account/account.h"
#include "base/process/secrets.h"
#include "base/text/format.h"

namespace steptare {
namespace {

using internal::SpanQueue, internal::Time, internal::WithShortPaths;

constexpr std::size_t kMaxDetailBytes = 1024;
constexpr std::size_t kMaxNoteBytes = 320;

std::string Safe(std::string_view text, std::size_t most = kMaxNoteBytes) {
  return text.empty()
             ? ""
             : ValidUtf8(WithShortPaths(internal::WithoutSecrets(std::string(text))), most);
}

CompileNote Checked(CompileNote note) {
  note.stage = ValidUtf8(note.stage, internal::kMaxNameBytes);
  for (std::string* name : {&note.function, &note.block})
    *name = ValidUtf8(WithShortPaths(*name), kMaxNoteBytes);
  note.miss_reason = Safe(note.miss_reason);
  for (std::int64_t* count : {&note.copies, &note.cache_hits, &note.cache_misses})
    *count = std::clamp<std::int64_t>(*count, 0, INT32_MAX);
  note.saved = std::clamp<Duration>(note.saved, {}, std::chrono::days(1));
  return note;
}

std::unique_ptr<CompileDetails> Keep(CompileDetails details) noexcept try {
  if (details == CompileDetails{}) return nullptr;
  details.function = ValidUtf8(WithShortPaths(details.function), kMaxDetailBytes);
  details.reason = Safe(details.reason, kMaxDetailBytes);
  return std::make_unique<CompileDetails>(std::move(details));
} catch (const std::bad_alloc&) {
  return nullptr;
}

// libtorch runs backward for each accelerator on a thread of this name. Such a thread works only
// while another waits in backward(). The name is the one sign that needs no libtorch.
bool OnAutogradThread() {
  std::array<char, 17> name{};
  prctl(PR_GET_NAME, name.data());
  return std::string_view(name.data()).starts_with("pt_autograd");
}

}  // namespace

CompileSpan& CompileSpan::operator=(CompileSpan&& other) noexcept {
  if (this != &other) {
    End();
    account_ = std::move(other.account_);
    blocking_ = other.blocking_;
  }
  return *this;
}

void CompileSpan::Note(CompileNote note) noexcept {
  if (account_ == nullptr) return;
  account_->WithSpans([&](SpanQueue& spans, Time now) {
    spans.book().Note(Checked(std::move(note)), blocking_, Duration(now));
  });
}

void CompileSpan::End(CompileDetails details) noexcept {
  const auto account = std::move(account_);
  if (account == nullptr || account->Forked()) return;
  SpanQueue::Details kept = Keep(std::move(details));
  // By itself, since it may run out of memory, and the span must end all the same.
  if (blocking_)
    account->WithSpans(
        [&](SpanQueue& spans, Time now) { spans.book().End(kept.get(), Duration(now)); });
  const auto end = [&](SpanQueue& spans, Time now) { spans.End(blocking_, std::move(kept), now); };
  if (account->WithSpans(end) && blocking_) account->AfterSend(true);
}

CompileSink::CompileSink(std::shared_ptr<internal::Account> account,
                         std::function<void(bool)> on_blocking)
    : account_(std::move(account)), on_blocking_(std::move(on_blocking)) {}

// Tells whether the span blocks.
bool CompileSink::Prepare(Blocking blocking, bool live) const noexcept {
  const bool blocks = blocking == Blocking::kByThread
                          ? account_->OnLoopThread() || OnAutogradThread()
                          : blocking == Blocking::kYes;
  if (blocks && on_blocking_) on_blocking_(live);
  return blocks;
}

CompileSpan CompileSink::Begin(std::string_view backend, Blocking blocking) const noexcept {
  CompileSpan span;
  span.blocking_ = Prepare(blocking, /*live=*/true);
  if (account_->Forked() || account_->finished()) return span;
  account_->WithSpans([&](SpanQueue& spans, Time now) {
    if (spans.Begin(backend, span.blocking_, now)) span.account_ = account_;
  });
  if (!span.blocking_) return span;
  const bool sent = span.account_ != nullptr;
  if (sent)
    account_->WithSpans([](SpanQueue& spans, Time now) { spans.book().Begin(Duration(now)); });
  account_->AfterSend(sent);
  return span;
}

void CompileSink::Report(std::string_view backend, Duration start, Duration end, Blocking blocking,
                         CompileDetails details, CompileNote note) const noexcept {
  const bool blocks = Prepare(blocking, /*live=*/false);
  if (account_->Forked() || account_->finished()) return;
  // A year before the run began is no compile, but a time from some other clock.
  constexpr Duration kMaxAge = std::chrono::years(1);
  const Duration now = Now();
  const Duration origin = account_->start();
  if (end < start || start > now || start < origin - kMaxAge) {
    return account_->Fault(ErrorKind::kBadSpan, [&] {
      return Format(
          "a compile from {} s to {} s was dropped: give its start and then its end on the run's "
          "clock, now at {} s",
          Shortest(Seconds(start)), Shortest(Seconds(end)), Shortest(Seconds(now)));
    });
  }
  end = std::min(end, now);
  SpanQueue::Details kept = Keep(std::move(details));
  const bool continues = note.continues;
  bool sent = false;
  account_->WithSpans([&](SpanQueue& spans, Time at) {
    if (blocks && !continues)
      spans.book().Report(kept.get(), Checked(std::move(note)), end - start);
    sent = spans.Report(backend, blocks, (start - origin).count(), (end - origin).count(),
                        std::move(kept), at, continues);
  });
  if (blocks) account_->AfterSend(sent);
}

Duration CompileSink::Now() const noexcept { return account_->Now(); }

bool CompileSink::IsCompiling() const noexcept {
  bool open = false;
  account_->WithSpans([&](SpanQueue& spans, Time /*now*/) { open = spans.HasOpenSpans(); });
  return open;
}

void CompileSink::SetQuality(std::string_view backend, Quality quality) const noexcept {
  account_->WithSpans([&](SpanQueue& spans, Time /*now*/) { spans.SetQuality(backend, quality); });
}

void CompileSink::EndWatch(std::string_view backend) const noexcept {
  account_->WithSpans([&](SpanQueue& spans, Time now) { spans.EndWatch(backend, now); });
}

void CompileSink::SetUnwatched(std::string_view backend) const noexcept {
  account_->WithSpans([&](SpanQueue& spans, Time /*now*/) { spans.SetUnwatched(backend); });
}

void CompileSink::SetRecompileLimitReached() const noexcept {
  account_->SetRecompileLimitReached();
}

void CompileSink::CountEagerCalls(int calls) const noexcept {
  if (account_->IsOwner() && !account_->finished())
    account_->Infer(
        [&](internal::Ledger& ledger, auto& /*sink*/) { ledger.CountEagerCalls(calls); });
}

void CompileSink::AddGraphBreak(std::string_view where, std::string_view reason) const noexcept {
  account_->WithSpans([&](SpanQueue& spans, Time /*now*/) {
    spans.book().AddGraphBreak({ValidUtf8(WithShortPaths(where), kMaxNoteBytes), Safe(reason)});
  });
}

void CompileSink::ReportError(std::string_view message) const noexcept {
  account_->Fault(ErrorKind::kDetector, message);
}

}  // namespace steptare
