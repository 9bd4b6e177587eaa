// What a Run and its scopes share, so that they can be destroyed in any order.
#pragma once

#include <memory>
#include <optional>

#include "metrics/account/account.h"
#include "metrics/export/reporter.h"
#include "steptare/run.h"
#include "trainer/device_timer.h"
#include "trainer/late_values.h"

namespace steptare::internal {

// Told on the loop's thread just before the program opens or closes a phase or loop, opens a step,
// or ends the run.
class EdgeListener {
 public:
  enum class Edge { kPhase, kStep, kEnd };
  virtual ~EdgeListener() = default;
  virtual void Before(Edge edge) noexcept = 0;
};

struct RunCore {
  using Edge = EdgeListener::Edge;

  RunCore(AccountOptions options, std::shared_ptr<Device> device);
  static RunCore& Of(Run& run) { return *run.core_; }

  // Drains the device, if there is one, and books what was waiting for it. `in_no_steady_step`
  // says that the wait is about to fall outside every steady step.
  void Fence(bool in_no_steady_step = false) noexcept;

  void Announce(Edge edge) const noexcept {
    if (listener != nullptr) listener->Before(edge);
  }

  // Ends the account. At exit the device may be gone already, and is left alone.
  void End(bool at_exit = false) noexcept;
  // That, and then waits for the exporters.
  void Finish(bool at_exit = false) noexcept;

  const std::shared_ptr<Account> account;
  Reporter reporter;
  std::optional<DeviceTimer> device;
  LateValues late_values;
  std::atomic<bool> total_steps_given{false};
  std::unique_ptr<EdgeListener> listener;  // Set once, before the loop starts.
};

// Has exit() finish the run, if it is still open then, so that its exporters write its end.
void FinishAtExit(const std::shared_ptr<RunCore>& core);

}  // namespace steptare::internal
