// Calls from the account back into Python, for what only torch can do: the device and the values
// that are on it. They come on threads that Python or torch made, never on one of ours.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "python/binding/binding.h"
#include "steptare/device.h"

namespace steptare::python {

// The time of one call into Python. It holds the GIL, sets aside an exception that is on its way
// through the caller, and keeps torch.compile from compiling the frames that the call makes.
class InPython {
 public:
  InPython();
  ~InPython();
  InPython(const InPython&) = delete;
  InPython& operator=(const InPython&) = delete;

 private:
  nb::gil_scoped_acquire gil_;
  nb::error_scope passing_;
  nb::object frame_hook_;
};

// Ctrl-C or sys.exit() in a signal handler can surface inside any call of ours. It belongs to the
// program, so this has it raised again there, and returns true.
bool PassOn(const nb::python_error& error);

// As "ValueError: its message".
std::string Describe(const nb::python_error& error);

// Gives what `call` gives, or `interrupted`. Throws std::runtime_error for Python's exceptions.
template <typename Result, typename Call>
Result CallPython(Result interrupted, Call call) {
  if (!nb::is_alive()) return interrupted;
  const InPython in_python;
  try {
    return call();
  } catch (const nb::python_error& error) {
    if (PassOn(error)) return interrupted;
    throw std::runtime_error(Describe(error));
  }
}

// Over the protocols Device and LateValue of steptare/_devices/device.py.
std::shared_ptr<Device> MakeDevice(nb::handle device);
std::unique_ptr<LateValue> MakeLateValue(nb::handle value);

}  // namespace steptare::python
