// Where Python's detectors report compiles. Times are in seconds.
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "python/binding/binding.h"
#include "python/binding/callbacks.h"
#include "steptare/torchscript_hooks.h"

namespace steptare::python {
namespace {

using nb::literals::operator""_a;

Blocking ToBlocking(std::optional<bool> blocking) {
  if (!blocking) return Blocking::kByThread;
  return *blocking ? Blocking::kYes : Blocking::kNo;
}

// What is no time becomes one that the account refuses, and counts.
Duration ToDuration(double seconds) {
  constexpr double kFarthest = 4e9;
  return Duration(std::llround((std::abs(seconds) < kFarthest ? seconds : -kFarthest) * 1e9));
}

void SetQuality(const CompileSink& sink, const nb::str& backend, const nb::str& quality) {
  const std::string name = Utf8(quality);
  for (const Quality known : {Quality::kExact, Quality::kPartial, Quality::kOff}) {
    if (Name(known) == name) return sink.SetQuality(Utf8(backend), known);
  }
  throw std::invalid_argument("the quality is '" + name + "': give exact, partial or off");
}

}  // namespace

void BindCompiles(nb::module_& module) {
  nb::class_<CompileSpan>(module, "CompileSpan", "A compile under way.")
      .def(
          "end",
          [](CompileSpan& span, const nb::str& function, const nb::str& reason,
             std::optional<bool> cache_hit) {
            span.End({Utf8(function), Utf8(reason), cache_hit});
          },
          nb::kw_only(), "function"_a = "", "reason"_a = "", "cache_hit"_a = nb::none(),
          "Ends it, if it has not ended. The details go to the log.");

  nb::class_<CompileSink>(module, "CompileSink",
                          "Where detectors report compiles, from any thread.")
      .def(
          "begin",
          [](const CompileSink& sink, const nb::str& backend, std::optional<bool> blocking) {
            return sink.Begin(Utf8(backend), ToBlocking(blocking));
          },
          "backend"_a, "blocking"_a = nb::none(), kCallsBack,
          "Starts a span. By default it blocks on the loop's thread and on autograd's.")
      .def(
          "report",
          [](const CompileSink& sink, const nb::str& backend, double start, double end,
             std::optional<bool> blocking, const nb::str& function, const nb::str& reason,
             std::optional<bool> cache_hit) {
            sink.Report(Utf8(backend), ToDuration(start), ToDuration(end), ToBlocking(blocking),
                        {Utf8(function), Utf8(reason), cache_hit});
          },
          "backend"_a, "start"_a, "end"_a, "blocking"_a = nb::none(), nb::kw_only(),
          "function"_a = "", "reason"_a = "", "cache_hit"_a = nb::none(),
          "A compile that is over, in times of now(). It takes only time that is still pending.")
      .def(
          "now", [](const CompileSink& sink) { return Seconds(sink.Now()); }, "The run's clock.")
      .def("set_quality", SetQuality, "backend"_a, "quality"_a,
           "States how well a detector sees: exact, partial or off.")
      .def(
          "set_unwatched",
          [](const CompileSink& sink, const nb::str& backend) { sink.SetUnwatched(Utf8(backend)); },
          "backend"_a,
          "Names a compiler that the process has and no detector watches. No detector is then "
          "exact.")
      .def("set_recompile_limit_reached", &CompileSink::SetRecompileLimitReached)
      .def(
          "report_error",
          [](const CompileSink& sink, const nb::str& message) { sink.ReportError(Utf8(message)); },
          "message"_a, "Counts a detector's fault, and logs the first.");

  nb::class_<TorchScriptHooks>(module, "TorchScriptHooks")
      .def(
          "__init__",
          [](TorchScriptHooks* self, const CompileSink& sink, nb::handle self_test) {
            new (self) TorchScriptHooks(
                sink, [&] { CallPython(false, [&] { return self_test().is_valid(); }); });
          },
          kCallsBack)
      .def_prop_ro("failure",
                   [](const TorchScriptHooks& hooks) { return nb::str(hooks.failure().c_str()); });
}

}  // namespace steptare::python
