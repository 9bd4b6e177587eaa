// Prints each metric's name and type, for the test that compares them with the manual.
#include <array>
#include <iostream>

#include "metrics/metric_families.h"

int main() {
  constexpr std::array kTypes = {"counter", "gauge", "histogram"};
  for (const steptare::MetricFamily& family : steptare::MetricFamilies({})) {
    std::cout << family.name << ' ' << kTypes[static_cast<std::size_t>(family.type)] << '\n';
  }
  for (const std::string_view kind : steptare::kErrorKindNames) std::cout << kind << " error\n";
}
