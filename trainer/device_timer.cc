#include "trainer/device_timer.h"

#include <algorithm>
#include <utility>

namespace steptare::internal {
namespace {

int Slot(std::int64_t event) { return static_cast<int>(event % Device::kSlots); }

}  // namespace

template <typename Call>
void DeviceTimer::Guarded(Call call) noexcept {
  // A fork's child cannot use its parent's device.
  if (failed_ || account_.finished() || account_.Forked()) return;
  try {
    call();
  } catch (const std::exception& error) {
    failed_ = true;
    account_.Fault(ErrorKind::kDevice, [&] {
      return std::string("the device failed, so from here on times are the host's alone: ") +
             error.what();
    });
  }
}

template <typename Call>
void DeviceTimer::Alone(Call call) noexcept {
  if (busy_.exchange(true)) return Interrupt();
  Guarded(call);
  busy_ = false;
}

Duration DeviceTimer::Fence() noexcept {
  Interrupt();
  const Duration start = account_.Now();
  Guarded([&] { device_->Fence(); });
  return account_.Now() - start;
}

void DeviceTimer::Mark(bool ends_body) noexcept {
  Alone([&] {
    // The slot of the latest event collected is still needed, as the start of the next interval.
    const bool full = marked_ - collected_ >= Device::kSlots - 1;
    const bool marked = !full && device_->Mark(Slot(marked_));
    const bool interrupted = interrupted_.exchange(!marked);
    if (marked) events_[Slot(marked_++)] = {account_.prefix(), ends_body, !interrupted};
    if (ends_body && (marked || full)) BookReached();
  });
}

void DeviceTimer::Collect() noexcept {
  Alone([&] { BookReached(); });
}

void DeviceTimer::BookReached() {
  for (; collected_ < marked_ && device_->Reached(Slot(collected_)); ++collected_) {
    const Event& event = events_[Slot(collected_)];
    // A gap counts only with the body after it, or tare in each body would leave nothing but gaps.
    const Duration gap = std::exchange(gap_, {});
    if (!event.follows_previous) continue;
    const int from = Slot(collected_ - 1);
    const int to = Slot(collected_);
    if (event.ends_body) {
      account_.AddDeviceTime(event.prefix, std::max(Duration{}, device_->Between(from, to)), gap);
    } else {
      gap_ = std::max(Duration{}, device_->ShortestBetween(from, to));
    }
  }
}

}  // namespace steptare::internal
