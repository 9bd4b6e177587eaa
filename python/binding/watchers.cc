// Outcomes, stalls and the set-up. Their rules are in trainer/watchers.
#include <nanobind/stl/string.h>

#include <algorithm>
#include <fstream>

#include "metrics/process/settings.h"
#include "metrics/snapshot/headline.h"
#include "metrics/text/json_writer.h"
#include "python/binding/binding.h"
#include "trainer/watchers/setup.h"
#include "trainer/watchers/stack_capture.h"
#include "trainer/watchers/watchdog.h"

namespace steptare::python {
namespace {

void SetEnding(RunObject& self, const std::string& outcome, const nb::str& cause,
               const nb::str& message, const nb::str& where) {
  const auto* named =
      std::ranges::find(kOutcomes, outcome, [](Outcome each) { return Name(each); });
  if (named == kOutcomes.end())
    throw std::invalid_argument("there is no outcome '" + outcome + "'");
  self.core.SetEnding({*named, Utf8(cause), Utf8(message), Utf8(where)});
}

// The prefix that a loader which begins now serves.
std::string LoaderPrefix(RunObject& self, bool gradients) {
  std::string prefix = self.core.account->Where().second.prefix;
  const std::string& trains = self.core.account->options().global_step_prefix;
  if (prefix != kNoPrefix && prefix != trains) return prefix;
  return gradients ? trains : "eval";
}

void WriteJsonAtSuddenEnd(RunObject& self, const nb::bytes& path) {
  self.core.on_sudden_end = [file = std::string(path.c_str())](const Snapshot& own) {
    if (own.identity.rank == 0)
      std::ofstream(file) << internal::IndentedJson(Summary(reports::WholeJob(own)).values());
  };
}

}  // namespace

void BindWatchers(nb::module_& module) {
  module.def("stack_signal", internal::StackSignal);
  module.def("stack_file", internal::StackFile);
  module.def("adopt_dumper", internal::AdoptDumper);
  module.def("forget_dumper", internal::ForgetDumper, nb::call_guard<nb::gil_scoped_release>());
  module.def("catch_signals", internal::CatchSignals);
  module.def("set_idle", [](bool idle) { internal::process_is_idle = idle; });
  module.def("masked_arguments", [](const nb::list& given) {
    std::vector<std::string> arguments;
    for (const nb::handle argument : given) arguments.push_back(Utf8(nb::str(argument)));
    return internal::MaskedArguments(arguments);
  });
  module.def("local_path", [](const nb::bytes& typed) {
    const std::string path = internal::PlaceSetting(typed.c_str(), "", /*is_path=*/true);
    return nb::make_tuple(nb::bytes(path.data(), path.size()), internal::IsRemote(path));
  });
  nb::borrow<nb::class_<RunObject>>(nb::type<RunObject>())
      .def("_set_ending", SetEnding)
      .def("_describe", [](RunObject& self, const nb::str& key,
                           const nb::str& value) { self.run.Describe(Utf8(key), Utf8(value)); })
      .def("_loader_prefix", LoaderPrefix)
      .def("_write_json_at_sudden_end", WriteJsonAtSuddenEnd);
}

}  // namespace steptare::python
