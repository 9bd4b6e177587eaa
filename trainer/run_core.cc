#include "trainer/run_core.h"

#include <cstdlib>
#include <utility>

namespace steptare::internal {
namespace {

// Entries are reused and never freed, so the list needs no lock that a fork could leave held.
struct OpenRun {
  std::atomic<bool> busy{true};
  std::weak_ptr<RunCore> core;
  OpenRun* next = nullptr;
};
std::atomic<OpenRun*> open_runs{nullptr};

void FinishOpenRuns() {
  for (OpenRun* run = open_runs; run != nullptr; run = run->next) {
    if (run->busy.exchange(true)) continue;
    if (const auto core = run->core.lock()) core->Finish(/*at_exit=*/true);
  }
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

void RunCore::End(bool at_exit) noexcept {
  if (account->Forked() || account->finished()) return;
  if (!at_exit) {
    Announce(Edge::kEnd);
    if (device) device->Fence();
    // Not before: the loop's thread may run during the fence.
    if (account->Own(Account::kAnyScope)) {
      if (device) device->Collect();
      late_values.Collect(/*wait=*/true);
    }
  }
  late_values.GiveUp();
  try {
    account->Finish();
  } catch (const std::bad_alloc&) {
    account->Count(ErrorKind::kLimit);
  }
}

void RunCore::Finish(bool at_exit) noexcept {
  End(at_exit);
  try {
    reporter.Finish();
  } catch (const std::exception& error) {
    account->Fault(ErrorKind::kExporter, [&] {
      return std::string("the run could not be ended in full: ") + error.what();
    });
  }
}

void FinishAtExit(const std::shared_ptr<RunCore>& core) {
  [[maybe_unused]] static const int registered = std::atexit(FinishOpenRuns);
  for (OpenRun* run = open_runs; run != nullptr; run = run->next) {
    if (run->busy.exchange(true)) continue;
    const bool unused = run->core.expired();
    if (unused) run->core = core;
    run->busy = false;
    if (unused) return;
  }
  auto* run = new OpenRun{.busy = false, .core = core, .next = open_runs};
  while (!open_runs.compare_exchange_weak(run->next, run)) {
  }
}

}  // namespace steptare::internal
