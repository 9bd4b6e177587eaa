#include "steptare/torch_device.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <array>
#include <exception>
#include <stdexcept>
#include <string>

namespace steptare {
namespace {

using c10::impl::VirtualGuardImpl;

// A template, so that the branch which this libtorch lacks is not compiled.
template <typename Stream>
bool MayBeCapturing(const Stream& stream) {
  if constexpr (requires { stream.is_capturing(); }) {
    return stream.is_capturing();
  } else {
    // Graphs are never captured on the default stream.
    return stream != VirtualGuardImpl(stream.device_type()).getDefaultStream(stream.device());
  }
}

class Accelerator final : public Device {
 public:
  explicit Accelerator(c10::DeviceType type) : type_(type) {}

  void Fence() override {
    if (const auto stream = UsableStream())
      at::accelerator::synchronizeDevice(stream->device_index());
  }

  bool Mark(int slot) override {
    const auto stream = UsableStream();
    if (!stream) return false;
    // Events of two devices cannot be compared, so only the first one used is timed.
    if (!timed_) timed_ = stream->device();
    if (stream->device() != *timed_) return false;
    // The default flag would turn timing off.
    if (!events_[slot]) events_[slot].emplace(type_, c10::EventFlag::BACKEND_DEFAULT);
    events_[slot]->record(*stream);
    return true;
  }

  bool Reached(int slot) override { return UsableStream() && events_[slot]->query(); }

  Duration Between(int from_slot, int to_slot) override {
    // An earlier event on another stream may still be ahead.
    if (!events_[from_slot]->query()) return {};
    const std::chrono::duration<double, std::milli> time(
        events_[from_slot]->elapsedTime(*events_[to_slot]));
    return std::chrono::round<Duration>(time);
  }

 private:
  // Empty until the process has used the device, since asking for a stream would start it.
  std::optional<c10::Stream> UsableStream() const {
    const VirtualGuardImpl backend(type_);
    if (!in_use_) {
      const auto& hooks = at::globalContext().getAcceleratorHooksInterface(type_);
      for (c10::DeviceIndex i = 0; i < backend.deviceCount(); ++i) {
        if (hooks.hasPrimaryContext(i)) in_use_ = true;
      }
      if (!in_use_) return std::nullopt;
    }
    const c10::Stream stream = backend.getStream(backend.getDevice());
    return MayBeCapturing(stream) ? std::nullopt : std::optional(stream);
  }

  const c10::DeviceType type_;
  mutable std::atomic<bool> in_use_{false};
  std::optional<c10::Device> timed_;
  std::array<std::optional<c10::Event>, kSlots> events_;
};

class TensorValue final : public LateValue {
 public:
  explicit TensorValue(const at::Tensor& value) {
    try {
      if (!value.defined() || value.numel() != 1) {
        throw std::invalid_argument("the tensor must have exactly one element");
      }
      if (value.is_cpu()) {
        host_ = value.detach().clone();
        return;
      }
      const c10::Stream stream = VirtualGuardImpl(value.device().type()).getStream(value.device());
      if constexpr (kKnowsCapture<c10::Stream>) {
        if (MayBeCapturing(stream)) throw std::invalid_argument("a graph is being captured");
      }
      // A non-blocking copy lands in pinned memory.
      host_ = value.detach().to(at::kCPU, /*non_blocking=*/true);
      copied_.emplace(stream.device_type()).record(stream);
      device_ = stream.device();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  }

  std::optional<double> Read(bool wait) override {
    if (failure_) std::rethrow_exception(failure_);
    if (copied_) {
      if (MayBeCapturing(VirtualGuardImpl(device_.type()).getStream(device_))) return std::nullopt;
      if (wait) copied_->synchronize();
      if (!copied_->query()) return std::nullopt;
    }
    return host_.item<double>();
  }

 private:
  template <typename Stream>
  static constexpr bool kKnowsCapture = requires(Stream stream) { stream.is_capturing(); };

  at::Tensor host_;
  c10::Device device_{at::kCPU};
  std::optional<c10::Event> copied_;
  std::exception_ptr failure_;
};

[[maybe_unused]] const bool kRegistered = (SetDefaultDevice(TorchDevice), true);

}  // namespace

std::shared_ptr<Device> TorchDevice() {
  const std::optional<c10::DeviceType> type = at::accelerator::getAccelerator(/*checked=*/false);
  return type ? std::make_shared<Accelerator>(*type) : nullptr;
}

std::unique_ptr<LateValue> Later(const at::Tensor& value) {
  return std::make_unique<TensorValue>(value);
}

}  // namespace steptare
