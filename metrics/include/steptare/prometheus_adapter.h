// For a host that already has a prometheus-cpp exposer or gateway:
//
//   auto metrics = steptare::MakeCollectable(run.snapshots());
//   exposer.RegisterCollectable(metrics);  // Holds it weakly, so keep `metrics`.
//
// Any thread may collect. It never throws, and it outlives the run.
#pragma once

#include <prometheus/collectable.h>
#include <prometheus/metric_family.h>

#include <memory>

#include "steptare/snapshot_source.h"

namespace steptare {

std::shared_ptr<prometheus::Collectable> MakeCollectable(SnapshotSource source);

}  // namespace steptare
