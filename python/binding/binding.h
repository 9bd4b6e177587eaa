// What the files of the extension steptare._core share. Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "steptare/exporters.h"
#include "steptare/run.h"

namespace steptare::python {

namespace nb = nanobind;

// The native part of a steptare.Run. Take `RunObject&` in a bound function to be given one.
struct RunObject {
  explicit RunObject(RunOptions options) : run(std::move(options)) {}

  // For a call that opens a scope.
  Run& Opening() {
    if (!std::exchange(opened, true)) loop_thread = std::this_thread::get_id();
    return run;
  }

  Run run;
  std::optional<Exporters> exporters;
  // The first thread to open a scope or, until one has, the one that made the run.
  std::thread::id loop_thread = std::this_thread::get_id();
  bool opened = false;
};

// Any str as UTF-8. A lone surrogate, as in a file name that is not UTF-8, is spelt out.
std::string Utf8(nb::handle text);

// Each adds its part to the module.
void BindRun(nb::module_& module);
void BindExporters(nb::module_& module);
void BindReadings(nb::module_& module);
void BindRanks(nb::module_& module);
void BindHostCopy(nb::module_& module);
void BindCompiles(nb::module_& module);
void BindHotPath(nb::module_& module);
void BindCallbacks(nb::module_& module);

}  // namespace steptare::python
