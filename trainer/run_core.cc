#include "trainer/run_core.h"

#include <utility>

#include "base/process/secrets.h"
#include "base/text/text.h"
#include "job/chronicle.h"
#include "steptare/logging.h"
#include "trainer/lines/line_sampler.h"
#include "trainer/resources/sampler.h"
#include "trainer/stalls/watchdog.h"
#include "views/report.h"

namespace steptare::internal {
namespace {

std::string SafeToShow(const std::string& text, std::size_t max_bytes) {
  if (text.empty()) return text;
  // Masked before it is cut, since half a secret is not known for one.
  return ValidUtf8(
      WithShortPaths(WithoutSecrets(text.substr(0, 16 * max_bytes), OwnSecretValues())), max_bytes);
}

}  // namespace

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

void RunCore::SampleLines() {
  if (account->options().clock != nullptr) return;
  lines = std::make_shared<LineSampler>(account);
  reporter.Add(lines, LineSampler::options());
}

void RunCore::DescribeArguments(const std::vector<std::string>& arguments) const {
  SnapshotSource(account).Describe(
      "arguments", keeps_arguments ? MaskedArguments(arguments) : MarkedArguments(arguments));
}

void RunCore::SetEnding(const Ending& ending) noexcept try {
  bool is_first = false;
  account->Annotate([&](Snapshot& notes) {
    is_first = !account->finished() && notes.outcome == Outcome::kRunning;
    return true;
  });
  if (!is_first) return;
  const std::string cause = SafeToShow(ending.cause, 200);
  const std::string message = SafeToShow(ending.message, 2000);
  const std::optional<Wait> stall =
      watchdog ? watchdog->Conclude(ending.outcome, ending.where) : std::nullopt;
  std::optional<Wait> place;
  if (!ending.where.empty()) place = {.where = ValidUtf8(ending.where, 200)};
  // Where a launcher found it standing may explain the stall of the other ranks.
  const bool tells_place =
      ending.outcome == Outcome::kTerminated && account->options().identity.world_size > 1;
  if (!stall && watchdog && tells_place) place = watchdog->Whereabouts();
  account->Annotate([&](Snapshot& notes) {
    if (account->finished() || notes.outcome != Outcome::kRunning) return true;
    notes.outcome = ending.outcome;
    notes.cause = cause;
    notes.message = message;
    if (ending.outcome != Outcome::kFinished)
      notes.end_unix = std::chrono::system_clock::now().time_since_epoch();
    notes.stalled = stall.has_value();
    notes.wait = stall ? stall : place;
    return true;
  });
} catch (const std::bad_alloc&) {
  // It may be what the job died of. The outcome needs no memory.
  account->Count(ErrorKind::kLimit);
  account->Annotate([&](Snapshot& notes) {
    if (notes.outcome == Outcome::kRunning) notes.outcome = ending.outcome;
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
  if (lines != nullptr) lines->Conclude();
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
      return std::string("the run's final figures may not have been exported: ") + error.what();
    });
  }
}

void RunCore::AwaitExitStatus() noexcept try {
  if (!account->Forked() && account->Read().outcome == Outcome::kFinished)
    JudgeByExitStatus(shared_from_this());
} catch (const std::bad_alloc&) {
  account->Count(ErrorKind::kLimit);
}

void RunCore::SayLastWords() const {
  const Snapshot own = account->Read();
  decltype(on_sudden_end) call;
  account->Annotate([&](Snapshot& /*notes*/) { return call = on_sudden_end, true; });
  const std::string words = call ? call(own) : ClosingText(JobOf(own));
  if (own.identity.rank == 0) LogLines(LogLevel::kWarning, words);
}

}  // namespace steptare::internal
