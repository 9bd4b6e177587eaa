#include "trainer/run_core.h"

#include <utility>

#include "metrics/snapshot/table.h"
#include "steptare/logging.h"
#include "steptare/text.h"
#include "trainer/watchers/sampler.h"

namespace steptare::internal {

RunCore::RunCore(AccountOptions options, std::shared_ptr<Device> device)
    : account(std::make_shared<Account>(std::move(options))),
      reporter(account),
      late_values(*account) {
  if (device != nullptr) this->device.emplace(std::move(device), *account);
}

void RunCore::Fence(bool in_no_steady_step) noexcept {
  if (!account->IsOwner()) return;
  if (device) {
    const Duration wait = device->Fence();
    if (in_no_steady_step) account->NoteDrain(wait);
    device->Collect();
  }
  late_values.Collect(/*wait=*/true);
}

void RunCore::SetEnding(const Ending& ending) noexcept {
  account->Annotate([&](Snapshot& notes) {
    if (account->finished() || notes.outcome != Outcome::kRunning) return true;
    notes.outcome = ending.outcome;
    notes.cause = ValidUtf8(ending.cause, 200);
    notes.message = ValidUtf8(ending.message, 2000);
    if (ending.outcome != Outcome::kFinished)
      notes.end_unix = std::chrono::system_clock::now().time_since_epoch();
    if (ending.outcome == Outcome::kFinished) notes.stalled = false;
    // Where a launcher found it standing may explain the stall of the other ranks.
    if (!notes.stalled && ending.outcome != Outcome::kTerminated)
      notes.wait = ending.where.empty()
                       ? std::nullopt
                       : std::optional(Wait{.where = ValidUtf8(ending.where, 200)});
    return true;
  });
}

void RunCore::End(How how) noexcept {
  if (account->Forked() || account->finished()) return;
  SetEnding({});
  if (how == How::kInOrder) {
    Announce(Edge::kEnd);
    if (device) device->Fence();
    // Not before: the loop's thread may run during the fence.
    if (account->Own(Account::kAnyScope)) {
      if (device) device->Collect();
      late_values.Collect(/*wait=*/true);
    }
  }
  late_values.GiveUp();
  if (sampler != nullptr && how != How::kInPassing) sampler->SampleOnceMore();
  try {
    account->Finish(how == How::kInPassing);
  } catch (const std::bad_alloc&) {
    account->Count(ErrorKind::kLimit);
  }
}

void RunCore::Finish(How how) noexcept {
  End(how);
  try {
    reporter.Finish();
  } catch (const std::exception& error) {
    account->Fault(ErrorKind::kExporter, [&] {
      return std::string("the run could not be ended in full: ") + error.what();
    });
  }
}

void RunCore::AwaitExitStatus() noexcept {
  try {
    if (!account->Forked() && account->Read().outcome == Outcome::kFinished)
      JudgeByExitStatus(shared_from_this());
  } catch (const std::bad_alloc&) {
    account->Count(ErrorKind::kLimit);
  }
}

void RunCore::SayLastWords() const {
  const Snapshot own = account->Read();
  if (on_sudden_end) on_sudden_end(own);
  if (own.identity.rank == 0)
    LogLines(LogLevel::kWarning, FormatTable(own) + FindingsText(Findings(own)));
}

}  // namespace steptare::internal
