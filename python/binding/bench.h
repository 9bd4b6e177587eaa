// The part of the extension that only `steptare bench` uses. It needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

namespace steptare::python {

// Adds the submodule _bench.
void BindBench(nanobind::module_& module);

}  // namespace steptare::python
