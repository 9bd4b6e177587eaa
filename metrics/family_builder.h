// Builds metric families whose names share a beginning and whose series share labels.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text/text.h"
#include "metrics/metric_families.h"

namespace steptare::internal {

class FamilyBuilder {
 public:
  using Labels = std::vector<std::pair<std::string_view, std::string_view>>;

  FamilyBuilder(std::vector<MetricFamily>& families, std::string lead, const Labels& shared)
      : families_(families), lead_(std::move(lead)) {
    Append(shared, shared_);
  }

  FamilyBuilder& Family(MetricType type, std::string_view name, std::string_view help) {
    families_.push_back(
        {.name = lead_ + std::string(name), .type = type, .help = std::string(help)});
    return *this;
  }
  FamilyBuilder& Counter(std::string_view name, std::string_view help) {
    return Family(MetricType::kCounter, name, help);
  }
  FamilyBuilder& Gauge(std::string_view name, std::string_view help) {
    return Family(MetricType::kGauge, name, help);
  }

  // Adds a series to the latest family.
  Series& Add(double value, const Labels& labels = {}) {
    Series& series = families_.back().series.emplace_back();
    series.labels.reserve(shared_.labels.size() + labels.size());
    series.labels.insert(series.labels.end(), shared_.labels.begin(), shared_.labels.end());
    Append(labels, series);
    series.value = value;
    return series;
  }

 private:
  static void Append(const Labels& labels, Series& series) {
    for (const auto& [name, value] : labels) series.labels.emplace_back(name, ValidUtf8(value));
  }

  std::vector<MetricFamily>& families_;
  std::string lead_;
  Series shared_;
};

}  // namespace steptare::internal
