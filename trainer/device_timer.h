// Fences a device, and times each body on it with events that are read later.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "metrics/account/account.h"
#include "steptare/device.h"

namespace steptare::internal {

// Fence and Interrupt are for any thread; the rest is for the account's owner. A call of the
// device may run any code: events that this would queue or read in between are passed over.
class DeviceTimer {
 public:
  DeviceTimer(std::shared_ptr<Device> device, Account& account)
      : device_(std::move(device)), account_(account) {}

  // Returns how long it waited.
  Duration Fence() noexcept;
  // Tare has fallen since the latest event, so the time from there to the next means nothing.
  void Interrupt() noexcept { interrupted_ = true; }

  bool InUse() noexcept { return device_->InUse(); }
  void BeginBody() noexcept {
    if (account_.IsOwner() && device_->InUse()) Mark(/*ends_body=*/false);
  }
  void EndBody() noexcept {
    if (account_.IsOwner() && device_->InUse()) Mark(/*ends_body=*/true);
  }
  // Books the events that the device has reached.
  void Collect() noexcept;

 private:
  struct Event {
    int prefix = 0;
    bool ends_body = false;
    bool follows_previous = false;
  };

  void Mark(bool ends_body) noexcept;
  void BookReached();
  template <typename Call>
  void Alone(Call call) noexcept;
  template <typename Call>
  void Guarded(Call call) noexcept;

  std::shared_ptr<Device> device_;
  Account& account_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> busy_{false};
  std::atomic<bool> interrupted_{true};
  std::array<Event, Device::kSlots> events_;
  std::int64_t marked_ = 0;
  std::int64_t collected_ = 0;
  Duration gap_{};  // Before the body whose end is collected next.
};

}  // namespace steptare::internal
