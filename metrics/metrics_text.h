// A snapshot in Prometheus's text format, as a scrape shows it. A pure function.
#pragma once

#include <string>

#include "metrics/metric_families.h"

namespace steptare {

std::string MetricsText(const Snapshot& snapshot);

// Its heading and its series apart, for who joins the series of many runs.
std::pair<std::string, std::string> FamilyText(MetricFamily family);

}  // namespace steptare
