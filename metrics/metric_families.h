// A snapshot as Prometheus metrics, in no library's types. Pure functions.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "steptare/snapshot.h"

namespace steptare {

enum class MetricType { kCounter, kGauge, kHistogram };

struct Series {
  std::vector<std::pair<std::string, std::string>> labels;
  double value = 0;  // For a histogram, the sum.
  // For a histogram, cumulative counts: one for each of kStepBounds, then the total.
  std::vector<std::int64_t> buckets;
};

struct MetricFamily {
  std::string name;
  MetricType type = MetricType::kGauge;
  std::string help;
  std::vector<Series> series;  // Empty while the metric has no value.
};

// Every metric of docs/metrics.md. Label values are valid UTF-8.
std::vector<MetricFamily> MetricFamilies(const Snapshot& snapshot);

}  // namespace steptare
