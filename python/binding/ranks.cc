// The world view as plain values, which steptare/_world.py puts into shape.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "python/binding/binding.h"
#include "steptare/world_table.h"

namespace steptare::python {
namespace {

nb::object World(const Snapshot& snapshot) {
  if (snapshot.world == nullptr) return nb::none();
  const WorldView& world = *snapshot.world;
  nb::list ranks;
  for (const RankView& rank : world.ranks) {
    nb::dict lost;
    for (const Cause cause : kCauses) lost[nb::cast(Name(cause))] = Seconds(rank.lost[cause]);
    ranks.append(nb::make_tuple(Name(rank.state), rank.restarts, rank.compiling, lost));
  }
  nb::dict parts;
  parts["job"] = nb::cast(world.job, nb::rv_policy::copy);
  parts["table"] = WorldTable(world);
  parts["ranks"] = ranks;
  parts["lagging_in_data_wait"] = world.lagging_in_data_wait;
  parts["lagging_in_compile"] = world.lagging_in_compile;
  parts["attempt"] = world.attempt;
  return parts;
}

}  // namespace

void BindRanks(nb::module_& module) { module.def("world", World); }

}  // namespace steptare::python
