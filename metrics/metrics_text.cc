#include "metrics/metrics_text.h"

#include <charconv>
#include <cmath>

#include "base/text/format.h"

namespace steptare {
namespace {

std::string ValueText(double value) {
  if (!std::isfinite(value)) return std::isnan(value) ? "Nan" : value < 0 ? "-Inf" : "+Inf";
  std::array<char, 32> text{};
  return {text.data(),
          std::to_chars(text.begin(), text.end(), value, std::chars_format::general, 16).ptr};
}

}  // namespace

std::string Heading(const MetricFamily& family) {
  constexpr std::array kTypes = {"counter", "gauge", "histogram"};
  return Format("# HELP {0} {1}\n# TYPE {0} {2}\n", family.name, family.help,
                kTypes[static_cast<std::size_t>(family.type)]);
}

void AppendSeries(std::string& text, const MetricFamily& family) {
  std::string labels;
  const auto line = [&](std::string_view suffix, std::string_view more, double value) {
    text.append(family.name).append(suffix).append(labels).append(more);
    text.append("} ").append(ValueText(value)) += '\n';
  };
  for (const Series& series : family.series) {
    labels.clear();
    for (const auto& [name, value] : series.labels) {
      labels.append(labels.empty() ? "{" : ",").append(name) += "=\"";
      for (const char each : value) {
        if (each == '\\' || each == '"' || each == '\n') labels += '\\';
        labels += each == '\n' ? 'n' : each;
      }
      labels += '"';
    }
    if (!series.buckets.empty()) line("_count", "", static_cast<double>(series.buckets.back()));
    line(series.buckets.empty() ? "" : "_sum", "", series.value);
    for (std::size_t i = 0; i < series.buckets.size(); ++i) {
      const double bound = i < kStepBounds.size() ? Seconds(kStepBounds[i]) : INFINITY;
      line("_bucket", ",le=\"" + ValueText(bound) + '"', static_cast<double>(series.buckets[i]));
    }
  }
}

std::string MetricsText(const Snapshot& snapshot) {
  std::string text;
  for (const MetricFamily& family : MetricFamilies(snapshot)) {
    if (!family.series.empty()) AppendSeries(text += Heading(family), family);
  }
  return text;
}

}  // namespace steptare
