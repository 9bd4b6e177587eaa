// Fences a device, and times each body on it with events that are read later.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "account/account.h"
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
    if (account_.IsOwner() && device_->InUse()) Mark(Edge::kBeginsBody);
  }
  void EndBody() noexcept {
    if (account_.IsOwner() && device_->InUse()) Mark(Edge::kEndsBody);
  }
  // The part in force may have changed.
  void FollowPart() noexcept;
  // Gives the latest that the device told, on any thread and for good.
  std::function<std::optional<Device::MemoryUse>()> memory_reader() const;
  // Books the events that the device has reached.
  void Collect() noexcept;

 private:
  // A body has at most this many events for parts. What comes after the last is `overflow`.
  static constexpr int kMaxEdges = 32;
  enum class Edge { kBeginsBody, kOfPart, kEndsBody };
  struct Event {
    int prefix = 0;
    Edge edge = Edge::kBeginsBody;
    int part = kRest;  // Up to here.
    bool follows_previous = false;
  };

  void Mark(Edge edge) noexcept;
  int PartInForce() const;
  void AskForMemory();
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
  // Of the body that is being marked.
  std::optional<int> edges_;
  int part_ = kRest;
  // Of the body whose end is collected next: the gap before it, its first event and its parts.
  Duration gap_{};
  std::optional<std::int64_t> body_;
  std::array<Duration, kMaxParts> parts_{};

  std::optional<Duration> asked_at_;
  using Bytes = std::array<std::atomic<double>, 4>;
  const std::shared_ptr<Bytes> memory_ = std::make_shared<Bytes>();
};

}  // namespace steptare::internal
