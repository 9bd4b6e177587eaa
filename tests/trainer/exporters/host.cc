// A host set up by the STEPTARE_ variables alone. It does 4 steps of 10 samples in 2 s net with a
// 6 s compile, prints its address, and waits for a line. On "exit" it exits with the run open;
// otherwise it does one more such step, finishes, and prints its metrics.
#include <cstdlib>
#include <iostream>
#include <ranges>
#include <string>

#include "steptare/exporters.h"

int main(int argc, char** argv) {
  using namespace std::chrono_literals;
  const auto clock = std::make_shared<steptare::ManualClock>();
  steptare::Run run({.name = argc > 1 ? argv[1] : "job", .clock = clock});
  const steptare::Exporters exporters(run);
  const auto train = [&](int first, int end) {
    for (const int step : run.Loop("train", std::views::iota(first, end))) {
      if (step == 0) {
        const auto span = run.Compiling();
        clock->Advance(6s);
      }
      clock->Advance(500ms);
      run.Add({.samples = 10});
      run.Record("loss", std::numeric_limits<double>::quiet_NaN());
    }
  };
  train(0, 4);
  std::cout << exporters.address() << '\n' << std::flush;
  std::string line;
  std::getline(std::cin, line);
  if (line == "exit") std::exit(0);
  train(4, 5);
  run.Finish();
  std::cout << run.MetricsText();
}
