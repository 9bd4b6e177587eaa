// The copy that the C++ checkpoints make, for steptare.state. It knows addresses, and no tensors.
#include "trainer/state/host_copy.h"

#include <nanobind/stl/vector.h>

#include <cstdint>
#include <stdexcept>

#include "python/binding/binding.h"

namespace steptare::python {
namespace {

using Numbers = std::vector<std::uintptr_t>;

void CopyMemory(const Numbers& targets, const Numbers& sources, const Numbers& sizes) {
  if (targets.size() != sizes.size() || sources.size() != sizes.size()) {
    throw std::invalid_argument("each range needs a target, a source and a size");
  }
  const nb::gil_scoped_release unlocked;
  HostCopy copy;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): torch gives Python its addresses as numbers
    copy.Add(reinterpret_cast<void*>(targets[i]), reinterpret_cast<void*>(sources[i]), sizes[i]);
  }
  copy.Run(0, copy.bytes());
}

}  // namespace

void BindHostCopy(nb::module_& module) { module.def("copy_memory", CopyMemory); }

}  // namespace steptare::python
