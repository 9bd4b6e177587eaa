// Starts a run's exporters. steptare/_process/exporting.py has checked the type of each option.
#include "steptare/exporters.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <cmath>

#include "base/text/text.h"
#include "job/whole_job.h"
#include "python/binding/binding.h"
#include "trainer/ranks/socket_store.h"
#include "views/tracked.h"

namespace steptare::python {
namespace {

void Assign(std::optional<std::string>& field, nb::handle value) {
  const auto bytes = nb::cast<nb::bytes>(value);
  field.emplace(bytes.c_str(), bytes.size());
}

void Assign(std::optional<bool>& field, nb::handle value) { field = nb::cast<bool>(value); }

void Assign(std::optional<Duration>& field, nb::handle value) {
  field = Duration(std::llround(nb::cast<double>(value) * 1e9));
}

void Assign(std::optional<BasicAuth>& field, nb::handle value) {
  field = BasicAuth{Utf8(value[0]), Utf8(value[1])};
}

void Export(RunObject& self, const nb::dict& given) {
  ExportersOptions options;
  if (given.contains("store_socket")) {
    options.store = SocketStore(nb::cast<int>(given["store_socket"]));
  }
  const auto take = [&](const char* name, auto& field) {
    if (given.contains(name)) Assign(field, given[name]);
  };
  take("serve", options.serve);
  take("serve_auth", options.serve_auth);
  take("log_dir", options.log_dir);
  take("push", options.push);
  take("push_job", options.push_job);
  take("push_interval", options.push_interval);
  take("push_timeout", options.push_timeout);
  take("push_delete", options.push_delete);
  take("push_ca_file", options.push_ca_file);
  take("textfile", options.textfile);
  take("tensorboard", options.tensorboard);
  take("textfile_interval", options.textfile_interval);
  take("textfile_delete", options.textfile_delete);
  take("merge_ranks", options.merge_ranks);
  take("merge_interval", options.merge_interval);
  take("targets_file", options.targets_file);
  self.exporters.emplace(self.run, options);
}

}  // namespace

void BindExporters(nb::module_& module) {
  nb::class_<internal::TrackedPoints>(module, "TrackedPoints")
      .def(nb::init<>())
      .def("next",
           [](internal::TrackedPoints& self, const RunObject& run, bool last) -> nb::object {
             const auto point = self.Next(run.run.Snapshot(), last);
             if (!point) return nb::none();
             return nb::make_tuple(point->global_step, point->values);
           });
  nb::borrow<nb::class_<RunObject>>(nb::type<RunObject>())
      .def("_export", Export)
      .def("_address",
           [](RunObject& self) {
             return nb::str(self.exporters ? self.exporters->address().c_str() : "");
           })
      .def("_give_way",
           [](RunObject& self, bool as_a_launcher) {
             if (!internal::HasWork(self.run.Snapshot()))
               self.run.snapshots().SetGauge(internal::kSupersededGauge,
                                             as_a_launcher ? internal::kSeemsALauncher : 1);
           })
      .def("_stop_serving", [](RunObject& self) { self.exporters.reset(); });
}

}  // namespace steptare::python
