#include "examples/demo_figures.h"

#include "steptare/world_table.h"

namespace demo {

std::pair<int, int> PlaceOf(const steptare::SnapshotSource& run) {
  return {run.identity().rank, run.identity().world_size};
}

std::pair<std::string, std::string> Results(const steptare::Summary& own) {
  const auto& world = own.snapshot().world;
  if (world == nullptr) return {own.Table(), own.Json()};
  return {WorldTable(*world), steptare::Summary(world->job).Json()};
}

}  // namespace demo
