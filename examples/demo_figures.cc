#include "examples/demo_figures.h"

#include "steptare/finding.h"
#include "steptare/world_table.h"

namespace demo {

std::pair<int, int> PlaceOf(const steptare::SnapshotSource& run) {
  return {run.identity().rank, run.identity().world_size};
}

std::pair<std::string, std::string> Results(const steptare::Summary& own) {
  const auto& world = own.snapshot().world;
  const std::string findings = FindingsText(Findings(own.snapshot()));
  if (world == nullptr) return {own.Table() + findings, own.Json()};
  return {WorldTable(*world) + findings, steptare::Summary(world->job).Json()};
}

}  // namespace demo
