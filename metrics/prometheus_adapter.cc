// Our metric families as prometheus-cpp's, for a host's own exposer.
#include "steptare/prometheus_adapter.h"

#include <limits>
#include <utility>

#include "metrics/metric_families.h"

namespace steptare {
namespace {

prometheus::ClientMetric Convert(Series series) {
  prometheus::ClientMetric metric;
  metric.label.reserve(series.labels.size());
  for (auto& [name, value] : series.labels) {
    metric.label.push_back({std::move(name), std::move(value)});
  }
  metric.counter.value = metric.gauge.value = metric.histogram.sample_sum = series.value;
  for (std::size_t i = 0; i < series.buckets.size(); ++i) {
    metric.histogram.sample_count = series.buckets[i];
    metric.histogram.bucket.push_back(
        {.cumulative_count = metric.histogram.sample_count,
         .upper_bound = i < kStepBounds.size() ? Seconds(kStepBounds[i])
                                               : std::numeric_limits<double>::infinity()});
  }
  return metric;
}

std::vector<prometheus::MetricFamily> Convert(std::vector<MetricFamily> ours) {
  constexpr std::array kTypes = {prometheus::MetricType::Counter, prometheus::MetricType::Gauge,
                                 prometheus::MetricType::Histogram};
  std::vector<prometheus::MetricFamily> families;
  for (MetricFamily& family : ours) {
    if (family.series.empty()) continue;
    families.push_back({.name = std::move(family.name),
                        .help = std::move(family.help),
                        .type = kTypes[static_cast<std::size_t>(family.type)]});
    for (Series& series : family.series)
      families.back().metric.push_back(Convert(std::move(series)));
  }
  return families;
}

class RunCollectable final : public prometheus::Collectable {
 public:
  explicit RunCollectable(SnapshotSource source) : source_(std::move(source)) {}

  // An exception here would abort the process from a server thread.
  std::vector<prometheus::MetricFamily> Collect() const override {
    try {
      return Convert(MetricFamilies(source_.Read()));
    } catch (const std::exception& error) {
      source_.ReportError(ErrorKind::kServe, error.what());
      return {};
    }
  }

 private:
  SnapshotSource source_;
};

}  // namespace

std::shared_ptr<prometheus::Collectable> MakeCollectable(SnapshotSource source) {
  return std::make_shared<RunCollectable>(std::move(source));
}

}  // namespace steptare
