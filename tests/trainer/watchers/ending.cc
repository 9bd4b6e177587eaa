// Makes five steps and then ends, or hangs, as its argument says. For test_endings.py.
#include <poll.h>

#include <csignal>
#include <cstdio>
#include <ranges>
#include <stdexcept>
#include <utility>

#include "steptare/exporters.h"

namespace {

struct sigaction earlier;

void Chain(int signal) {
  if (earlier.sa_handler != SIG_DFL && earlier.sa_handler != SIG_IGN) earlier.sa_handler(signal);
}

// The loop's thread reads the clock in the middle of a change of its ledger.
struct SignallingClock final : steptare::Clock {
  static inline thread_local bool is_armed = false;
  steptare::Duration Now() const noexcept override {
    if (std::exchange(is_armed, false)) std::raise(SIGTERM);
    return std::chrono::steady_clock::now().time_since_epoch();
  }
};

int Train(steptare::Run& run, std::string_view how) {
  for (const int step : run.Loop("train", std::views::iota(0, 6))) {
    if (step < 5) continue;
    if (how == "return") return 3;
    if (how == "exit") std::exit(4);
    if (how == "uncaught" || how == "unwound" || how == "caught")
      throw std::out_of_range("no such batch");
    if (how == "fail") run.Fail("diverged", "the loss is NaN");
    if (how == "crash") std::raise(SIGSEGV);
    if (how == "interrupt") std::raise(SIGINT);
    if (how == "terminate" || how == "chained") std::raise(SIGTERM);
    if (how == "torn") {
      SignallingClock::is_armed = true;
      const auto saving = run.Time(steptare::Category::kCheckpoint);
      poll(nullptr, 0, 30'000);
    }
    if (how == "sleep") {
      std::signal(SIGCHLD, [](int) { std::puts("a child has ended"); });
      std::printf("poll gave %d\n", poll(nullptr, 0, 1200));  // The line of the stall.
    }
  }
  return 0;
}

int Job(std::string_view how) {
  steptare::Run run({.clock = how == "torn" ? std::make_shared<SignallingClock>() : nullptr});
  const steptare::Exporters exporters(run);
  struct sigaction own{};
  own.sa_handler = Chain;
  if (how == "chained") sigaction(SIGTERM, &own, &earlier);
  if (how != "caught") return Train(run, how);
  try {
    return Train(run, how);
  } catch (const std::exception&) {
    run.Finish();
    return 1;
  }
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): one of the endings
int main(int /*argc*/, char** argv) {
  const std::string_view how = argv[1];
  if (how != "unwound") return Job(how);
  try {
    return Job(how);
  } catch (const std::exception&) {
    return 1;
  }
}
