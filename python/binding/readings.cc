// Snapshots and their summaries. Times are in seconds.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "python/binding/binding.h"

namespace steptare::python {
namespace {

template <typename Class>
auto InSeconds(Duration Class::* field) {
  return [field](const Class& object) { return Seconds(object.*field); };
}

template <typename Field>
auto OfIdentity(Field Identity::* field) {
  return [field](const Snapshot& snapshot) { return snapshot.identity.*field; };
}

nb::dict WorkDict(const WorkTotals& work) {
  nb::dict amounts;
  for (const WorkKind kind : kWorkKinds) amounts[nb::cast(Name(kind))] = work[kind];
  return amounts;
}

void BindPrefixTotals(nb::module_& module) {
  nb::class_<PrefixTotals>(module, "PrefixTotals", "What has been booked to one prefix.")
      .def_ro("name", &PrefixTotals::name)
      .def_prop_ro("time",
                   [](const PrefixTotals& totals) {
                     nb::dict time;
                     for (const Category category : kCategories) {
                       time[nb::cast(Name(category))] = Seconds(totals.time[category]);
                     }
                     return time;
                   })
      .def_prop_ro("gross", InSeconds(&PrefixTotals::gross))
      .def_prop_ro("net", [](const PrefixTotals& totals) { return Seconds(totals.Net()); })
      .def_prop_ro("steady", InSeconds(&PrefixTotals::steady))
      .def_ro("steps", &PrefixTotals::steps)
      .def_ro("steady_steps", &PrefixTotals::steady_steps)
      .def_prop_ro("work", [](const PrefixTotals& totals) { return WorkDict(totals.work); })
      .def_prop_ro("steady_work",
                   [](const PrefixTotals& totals) { return WorkDict(totals.steady_work); })
      .def_ro("compiles", &PrefixTotals::compiles)
      .def_ro("scalars", &PrefixTotals::scalars)
      .def_prop_ro("device_busy", InSeconds(&PrefixTotals::device_busy))
      .def_prop_ro("device_idle", InSeconds(&PrefixTotals::device_idle));
}

nb::dict Prefixes(const Snapshot& snapshot) {
  nb::dict prefixes;
  for (const PrefixTotals& totals : snapshot.prefixes) {
    prefixes[nb::cast(totals.name)] = nb::cast(totals, nb::rv_policy::copy);
  }
  return prefixes;
}

nb::dict Detectors(const Snapshot& snapshot) {
  nb::dict detectors;
  for (const auto& [name, quality] : snapshot.detectors) detectors[nb::cast(name)] = Name(quality);
  return detectors;
}

nb::dict Errors(const Snapshot& snapshot) {
  nb::dict errors;
  for (std::size_t i = 0; i < kErrorKindNames.size(); ++i) {
    const std::int64_t count = snapshot.errors[static_cast<ErrorKind>(i)];
    if (count != 0) errors[nb::cast(kErrorKindNames[i])] = count;
  }
  return errors;
}

}  // namespace

void BindReadings(nb::module_& module) {
  BindPrefixTotals(module);
  nb::class_<Snapshot>(module, "Snapshot", "One consistent reading of a run's account.")
      .def_prop_ro("run", OfIdentity(&Identity::run))
      .def_prop_ro("rank", OfIdentity(&Identity::rank))
      .def_prop_ro("world_size", OfIdentity(&Identity::world_size))
      .def_prop_ro("local_rank", OfIdentity(&Identity::local_rank))
      .def_prop_ro("replica", OfIdentity(&Identity::replica))
      .def_prop_ro("wall", InSeconds(&Snapshot::wall))
      .def_prop_ro("pending", InSeconds(&Snapshot::pending))
      .def_prop_ro("prefixes", Prefixes)
      .def_prop_ro("background_compile", InSeconds(&Snapshot::background_compile))
      .def_prop_ro("late_compile", InSeconds(&Snapshot::late_compile))
      .def_ro("first_step", &Snapshot::first_step)
      .def_ro("global_step", &Snapshot::global_step)
      .def_ro("total_steps", &Snapshot::total_steps)
      .def_ro("compiling", &Snapshot::compiling)
      .def_ro("recompile_limit_reached", &Snapshot::recompile_limit_reached)
      .def_ro("finished", &Snapshot::finished)
      .def_prop_ro("detectors", Detectors)
      .def_prop_ro("errors", Errors)
      .def(
          "__sub__", [](const Snapshot& later, const Snapshot& earlier) { return later - earlier; },
          nb::is_operator())
      .def("_summarise", [](const Snapshot& snapshot) {
        const Summary summary(snapshot);
        return nb::make_tuple(summary.values(), summary.Table());
      });
}

}  // namespace steptare::python
