// A snapshot in Prometheus's text format, as a scrape shows it. Pure functions. The text is that of
// prometheus-cpp's serializer, with which a large scrape takes twice as long.
#pragma once

#include <string>

#include "metrics/metric_families.h"

namespace steptare {

std::string MetricsText(const Snapshot& snapshot);

// A family's two parts, for who joins the series of many runs.
std::string Heading(const MetricFamily& family);
void AppendSeries(std::string& text, const MetricFamily& family);

}  // namespace steptare
