// A snapshot in Prometheus's text format, as a scrape shows it. A pure function.
#pragma once

#include <string>

#include "steptare/snapshot.h"

namespace steptare {

std::string MetricsText(const Snapshot& snapshot);

}  // namespace steptare
