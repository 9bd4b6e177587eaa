// A snapshot in Prometheus's text format, as a scrape shows it. A pure function.
#pragma once

#include <string>

#include "metrics/metric_families.h"

namespace steptare {

std::string MetricsText(const Snapshot& snapshot);
// Leaves out the families that have no series.
std::string MetricsText(std::vector<MetricFamily> families);

}  // namespace steptare
