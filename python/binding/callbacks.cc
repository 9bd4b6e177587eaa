#include "python/binding/callbacks.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

namespace steptare::python {
namespace {

// torch's set_eval_frame, once its compiler has been imported. Kept until the process ends.
nb::handle set_frame_hook;

nb::object SwapFrameHook(nb::handle hook) {
  nb::object prior =
      nb::steal(PyObject_CallFunctionObjArgs(set_frame_hook.ptr(), hook.ptr(), nullptr));
  if (!prior.is_valid()) PyErr_Clear();
  return prior;
}

// A reference that may be dropped without the GIL, or after the interpreter has gone.
class Held {
 public:
  explicit Held(nb::handle object) : object_(object.inc_ref()) {}
  ~Held() {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    object_.dec_ref();
  }
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;

  const nb::handle* operator->() const { return &object_; }

 private:
  nb::handle object_;
};

class PythonDevice final : public Device {
 public:
  explicit PythonDevice(nb::handle device) : device_(device) {}

  void Fence() override {
    if (CallPython(false, [&] { return nb::cast<bool>(device_->attr("fence")()); })) in_use_ = true;
  }

  // Asking Python costs more than a step's whole budget, so a job that has gone on without an
  // accelerator is asked ever less often.
  bool InUse() noexcept override {
    if (in_use_.load(std::memory_order_relaxed)) return true;
    if (++calls_ < next_look_) [[likely]]
      return false;
    return Look();
  }

  bool Mark(int slot) override {
    return CallPython(false, [&] { return nb::cast<bool>(device_->attr("mark")(slot)); });
  }

  bool Reached(int slot) override {
    return CallPython(false, [&] { return nb::cast<bool>(device_->attr("reached")(slot)); });
  }

  Duration Between(int from_slot, int to_slot) override {
    const double seconds = CallPython(
        0.0, [&] { return nb::cast<double>(device_->attr("between")(from_slot, to_slot)); });
    return Duration(std::llround(seconds * 1e9));
  }

 private:
  [[gnu::noinline]] bool Look() noexcept {
    next_look_ = calls_ + std::min<std::int64_t>(calls_ / 4, 16384);
    try {
      if (CallPython(false, [&] { return nb::cast<bool>(device_->attr("in_use")()); }))
        in_use_ = true;
    } catch (const std::exception&) {
      in_use_ = true;  // So that Mark meets the same fault, and it is counted.
    }
    return in_use_;
  }

  Held device_;
  std::atomic<bool> in_use_{false};
  std::int64_t calls_ = 0;
  std::int64_t next_look_ = 0;
};

class PythonLateValue final : public LateValue {
 public:
  explicit PythonLateValue(nb::handle value) : value_(value) {}

  std::optional<double> Read(bool wait) override {
    return CallPython(std::optional<double>(), [&]() -> std::optional<double> {
      const nb::object value = value_->attr("read")(wait);
      if (value.is_none()) return std::nullopt;
      return nb::cast<double>(value);
    });
  }

 private:
  Held value_;
};

}  // namespace

InPython::InPython() {
  if (set_frame_hook.is_valid()) frame_hook_ = SwapFrameHook(nb::none());
}

InPython::~InPython() {
  if (frame_hook_.is_valid() && !frame_hook_.is_none()) SwapFrameHook(frame_hook_);
}

bool PassOn(const nb::python_error& error) {
  if (error.matches(PyExc_Exception)) return false;
  const auto raise = [](void* exception) {
    PyErr_SetRaisedException(static_cast<PyObject*>(exception));
    return -1;
  };
  if (Py_AddPendingCall(raise, error.value().inc_ref().ptr()) != 0) error.value().dec_ref();
  return true;
}

std::string Describe(const nb::python_error& error) {
  std::string text = nb::inst_name(error.value()).c_str();
  if (const nb::object message = nb::steal(PyObject_Str(error.value().ptr())); message.is_valid()) {
    return text + ": " + Utf8(message);
  }
  PyErr_Clear();
  return text;
}

std::shared_ptr<Device> MakeDevice(nb::handle device) {
  return std::make_shared<PythonDevice>(device);
}

std::unique_ptr<LateValue> MakeLateValue(nb::handle value) {
  return std::make_unique<PythonLateValue>(value);
}

void BindCallbacks(nb::module_& module) {
  module.attr("DEVICE_SLOTS") = Device::kSlots;
  module.def("set_frame_hook_setter", [](nb::handle setter) { set_frame_hook = setter.inc_ref(); });
}

}  // namespace steptare::python
