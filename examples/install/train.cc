// Fits a line by gradient descent, with no libtorch. Try it with STEPTARE_SERVE=19464.
#include <iostream>
#include <ranges>

#include "steptare/exporters.h"

int main() {
  steptare::Run run({.name = "line"});
  const steptare::Exporters exporters(run);

  constexpr int kBatch = 32;
  double slope = 0;
  for (const int step : run.Loop("train", std::views::iota(0, 100))) {
    double gradient = 0;
    for (int i = 0; i < kBatch; ++i) {
      const double x = (step + i) % 10 / 10.0;
      gradient += (slope * x - 3 * x) * x / kBatch;
    }
    slope -= gradient;
    run.Add({.samples = kBatch});
  }
  run.Record("slope", slope);

  if (!exporters.address().empty()) {
    std::cout << "http://" << exporters.address() << "/metrics; Enter ends the run\n" << std::flush;
    std::cin.get();
  }
  std::cout << run.Finish();
}
