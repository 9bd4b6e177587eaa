// The run, its scopes and the manual clock.
#include "steptare/run.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "base/text/format.h"
#include "base/text/text.h"
#include "python/binding/binding.h"
#include "python/binding/callbacks.h"

namespace steptare::python {
namespace {

using nb::literals::operator""_a;

// The account's threads read the clock, so it must not be a Python object's to free.
struct ClockObject {
  std::shared_ptr<ManualClock> clock = std::make_shared<ManualClock>();
};

Category ToCategory(const nb::str& text) {
  const std::string name = Utf8(text);
  std::string known;
  for (const Category category : kCategories) {
    if (Name(category) == name) return category;
    known += (known.empty() ? "" : ", ") + std::string(Name(category));
  }
  throw std::invalid_argument(Format("the category is '{}': give one of {}", name, known));
}

void Start(RunObject* self, const nb::str& name, const ClockObject* clock, bool progress,
           std::int64_t first_step, std::optional<std::int64_t> total_steps,
           const nb::str& global_step_prefix, std::optional<int> rank,
           std::optional<int> world_size, std::optional<int> local_rank, std::optional<int> replica,
           std::optional<double> peak_flops_per_second, nb::handle device, bool resources,
           bool stalls, std::optional<double> stall_after, std::optional<double> abort_after,
           std::optional<bool> keep_arguments, std::optional<nb::str> run_id,
           std::optional<double> price_per_hour, double start_up) {
  const auto time = [](std::optional<double> seconds) {
    return seconds ? std::optional(Duration(std::llround(*seconds * 1e9))) : std::nullopt;
  };
  new (self) RunObject({.name = Utf8(name),
                        .clock = clock == nullptr ? nullptr : clock->clock,
                        .progress = progress,
                        .first_step = first_step,
                        .total_steps = total_steps,
                        .global_step_prefix = Utf8(global_step_prefix),
                        .rank = rank,
                        .world_size = world_size,
                        .local_rank = local_rank,
                        .replica = replica,
                        .peak_flops_per_second = peak_flops_per_second,
                        .fence = !device.is_none(),
                        .device = device.is_none() ? nullptr : MakeDevice(device),
                        .resources = resources,
                        .stalls = stalls,
                        .stall_after = time(stall_after),
                        .abort_after = time(abort_after),
                        .keep_arguments = keep_arguments,
                        .run_id = run_id ? std::optional(Utf8(*run_id)) : std::nullopt,
                        .price_per_hour = price_per_hour,
                        .start_up = *time(start_up)});
}

// The account ends under the GIL, which keeps the loop's thread out of it.
void Finish(RunObject& self, bool silently) {
  const bool was_open = !self.core.account->finished();
  self.core.End();
  const nb::gil_scoped_release released;
  self.core.Finish();
  if (silently && was_open) self.core.AwaitExitStatus();
}

// A number that is still on a device is waited for: a unit is seldom counted there.
void Count(RunObject& self, const nb::str& unit, nb::handle amount) {
  try {
    const Reading reading = Read(amount.ptr());
    const std::optional<double> number =
        reading.late != nullptr ? reading.late->Read(/*wait=*/true) : reading.number;
    if (!Holding() && number) self.run.Count(Utf8(unit), *number);
  } catch (const std::runtime_error& error) {
    self.run.snapshots().ReportError(
        ErrorKind::kBadWork, Format("a count of {} was dropped: {}", Utf8(unit), error.what()));
  }
}

void DoubtFlops(RunObject& self, const nb::str& why) {
  internal::Account& account = *self.core.account;
  if (!account.IsOwner()) return;
  const std::string text = ValidUtf8(Utf8(why), 1024);
  account.Annotate([&, prefix = static_cast<std::size_t>(account.prefix())](Snapshot& notes) {
    notes.prefixes.resize(std::max(notes.prefixes.size(), prefix + 1));
    notes.prefixes[prefix].doubts.try_emplace(std::string(Name(WorkKind::kFlops)), text);
    return true;
  });
}

std::optional<double> Peak(const nb::str& device, const nb::str& type) {
  constexpr std::array kTypes = {"float64", "float32", "tf32", "float16", "bfloat16"};
  const auto* found = std::ranges::find(kTypes, Utf8(type));
  if (found == kTypes.end()) return std::nullopt;
  return PeakFlopsPerSecond(Utf8(device), static_cast<NumberType>(found - kTypes.begin()));
}

void BindScopes(nb::module_& module) {
  nb::class_<Scope>(module, "Scope")
      .def("close", &Scope::Close, kCallsBack)
      .def("abandon", &Scope::Abandon, kCallsBack);
  nb::class_<LoopScope>(module, "LoopScope", nb::is_weak_referenceable(),
                        "A loop driven by hand: begin_fetching once, then begin_body and end_body "
                        "in turn, then close.")
      .def("begin_fetching", &LoopScope::BeginFetching,
           "The iterator has been made, and the first fetch starts.")
      .def("begin_body", &LoopScope::BeginBody, kCallsBack, "A batch has arrived.")
      .def("end_body", &LoopScope::EndBody, kCallsBack, "The next fetch starts.")
      .def("close", &LoopScope::Close, kCallsBack,
           "Ends the loop. Inside a body, this is a `break`.")
      .def("__enter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__exit__", [](LoopScope& loop, const nb::args&) { loop.Close(); }, kCallsBack);
}

}  // namespace

void BindRun(nb::module_& module) {
  BindScopes(module);
  module.def("peak_flops_per_second", Peak, "device"_a, "type"_a);

  nb::class_<ClockObject>(
      module, "ManualClock",
      "A clock that starts at zero and moves only when told to, for exact tests.")
      .def(nb::init<>())
      .def(
          "advance",
          [](ClockObject& self, double seconds) {
            self.clock->Advance(std::chrono::duration<long double>(seconds));
          },
          "seconds"_a, "Moves it on, to the nanosecond. Negative time raises ValueError.")
      .def(
          "now", [](const ClockObject& self) { return Seconds(self.clock->Now()); },
          "The seconds that it has been moved on by.");

  nb::class_<RunObject>(module, "Run")
      .def("__init__", Start, "name"_a, "clock"_a.none(), "progress"_a, "first_step"_a,
           "total_steps"_a.none(), "global_step_prefix"_a, "rank"_a.none(), "world_size"_a.none(),
           "local_rank"_a.none(), "replica"_a.none(), "peak_flops_per_second"_a.none(),
           "device"_a.none(), "resources"_a = false, "stalls"_a = false,
           "stall_after"_a = nb::none(), "abort_after"_a = nb::none(),
           "keep_arguments"_a = nb::none(), "run_id"_a = nb::none(),
           "price_per_hour"_a = nb::none(), "start_up"_a = 0.0)
      .def(
          "_open_loop",
          [](RunObject& self, const nb::str& prefix, std::int64_t batches_per_step,
             std::optional<std::int64_t> batches) {
            return self.run.OpenLoop(Utf8(prefix), {batches_per_step, batches});
          },
          "prefix"_a, "batches_per_step"_a, "batches"_a.none(), kCallsBack)
      .def(
          "_phase",
          [](RunObject& self, const nb::str& prefix) { return self.run.Phase(Utf8(prefix)); },
          kCallsBack)
      .def(
          "_step", [](RunObject& self) { return self.run.Step(); }, kCallsBack)
      .def(
          "_time",
          [](RunObject& self, const nb::str& name) { return self.run.Time(ToCategory(name)); },
          kCallsBack)
      .def(
          "_preparing",
          [](RunObject& self) {
            return self.core.account->OnLoopThread() ? self.run.Time(Category::kPrepare) : Scope();
          },
          kCallsBack)
      .def("_set_peak", [](RunObject& self, double peak) { self.core.account->SetPeak(peak); })
      .def("_is_on_loop_thread", [](RunObject& self) { return self.core.account->OnLoopThread(); })
      .def("_add_counted_flops",
           [](RunObject& self, double flops) { self.core.account->AddInferred({.flops = flops}); })
      .def("_doubt_flops", DoubtFlops)
      .def("_set_global_step",
           [](RunObject& self, std::int64_t step) { self.run.SetGlobalStep(step); })
      .def("_set_total_steps",
           [](RunObject& self, std::int64_t steps) { self.run.SetTotalSteps(steps); })
      .def("_compiles", [](RunObject& self) { return self.run.compiles(); })
      .def("_snapshot", [](RunObject& self) { return self.run.Snapshot(); })
      .def("_metrics_text", [](RunObject& self) { return self.run.MetricsText(); })
      .def("_count", Count, "unit"_a, "amount"_a.none(), kCallsBack)
      .def("_finish", Finish, "silently"_a = false, kCallsBack);
}

}  // namespace steptare::python
