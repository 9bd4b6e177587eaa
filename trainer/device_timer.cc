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
      return std::string("timing the accelerator failed, so from now on only the CPU is timed: ") +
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

int DeviceTimer::PartInForce() const {
  const auto part = static_cast<int>(account_.ledger().Where().part);
  return part == kGc ? part_ : part;
}

void DeviceTimer::FollowPart() noexcept {
  if (account_.IsOwner() && edges_ && *edges_ < kMaxEdges && PartInForce() != part_)
    Mark(Edge::kOfPart);
}

void DeviceTimer::Mark(Edge edge) noexcept {
  Alone([&] {
    // What is queued on another stream runs beside the body, and is no part of its time.
    if (edge == Edge::kOfPart && marked_ > 0 && !device_->IsOnStreamOf(Slot(marked_ - 1))) return;
    // Two slots are still needed: the latest event collected, and the start of its body.
    const std::int64_t used = marked_ - std::min(collected_, body_.value_or(collected_));
    const bool full = used >= Device::kSlots - 1;
    if (edge == Edge::kOfPart && used >= Device::kSlots / 2) {
      edges_ = kMaxEdges;
      part_ = kOverflowPart;
      return;
    }
    const bool marked = !full && device_->Mark(Slot(marked_));
    const bool interrupted = interrupted_.exchange(!marked);
    if (marked) events_[Slot(marked_++)] = {account_.prefix(), edge, part_, !interrupted};
    edges_ = edge == Edge::kOfPart ? edges_.value_or(0) + 1 : 0;
    part_ = *edges_ < kMaxEdges ? PartInForce() : +kOverflowPart;
    if (edge != Edge::kEndsBody) return;
    edges_.reset();
    if (marked || full) BookReached();
    if (marked) AskForMemory();
  });
}

void DeviceTimer::AskForMemory() {
  const Duration now = account_.Now();
  if (asked_at_ && now - *asked_at_ < std::chrono::seconds(1)) return;
  asked_at_ = now;
  const Device::MemoryUse use = device_->Memory().value_or(Device::MemoryUse());
  std::ranges::copy(std::array{use.in_use, use.reserved, use.peak, use.limit}, memory_->begin());
}

std::function<std::optional<Device::MemoryUse>()> DeviceTimer::memory_reader() const {
  return [memory = memory_]() -> std::optional<Device::MemoryUse> {
    const Bytes& bytes = *memory;
    if (bytes[2] <= 0) return std::nullopt;
    return Device::MemoryUse{bytes[0], bytes[1], bytes[2], bytes[3]};
  };
}

void DeviceTimer::Collect() noexcept {
  Alone([&] { BookReached(); });
}

void DeviceTimer::BookReached() {
  const auto between = [&](std::int64_t from) {
    return std::max(Duration{}, device_->Between(Slot(from), Slot(collected_)));
  };
  for (; collected_ < marked_ && device_->Reached(Slot(collected_)); ++collected_) {
    const Event& event = events_[Slot(collected_)];
    if (event.edge == Edge::kBeginsBody) {
      body_ = collected_;
      parts_ = {};
      gap_ = {};
      if (event.follows_previous)
        gap_ = std::max(gap_, device_->ShortestBetween(Slot(collected_ - 1), Slot(collected_)));
      continue;
    }
    // A gap counts only with the body after it, or tare in each body would leave nothing but gaps.
    if (!event.follows_previous) body_.reset();
    if (!body_) continue;
    if (event.part != kRest) parts_[event.part] += between(collected_ - 1);
    if (event.edge == Edge::kOfPart) continue;
    Duration rest = between(*std::exchange(body_, std::nullopt));
    account_.AddDeviceTime(event.prefix, rest, gap_);
    if (std::ranges::max(parts_) == Duration::zero()) continue;
    for (int part = kMaxParts; part-- > 0;) {
      const Duration time = part == kRest ? rest : std::min(parts_[part], rest);
      if (time > Duration::zero()) account_.AddDevicePart(event.prefix, part, time);
      rest -= time;
    }
  }
}

}  // namespace steptare::internal
