// A run on a manual clock, with its messages and tare events kept for the test to read.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "steptare/logging.h"
#include "steptare/run.h"

namespace steptare::test {

// Takes the process's log lines while it lives.
class CapturedLog {
 public:
  CapturedLog() {
    SetLogHandler([lines = lines_](LogLevel /*level*/, std::string_view line) {
      const std::scoped_lock lock(lines->mutex);
      lines->text.emplace_back(line);
    });
  }
  ~CapturedLog() { SetLogHandler({}); }

  std::vector<std::string> lines() const {
    const std::scoped_lock lock(lines_->mutex);
    return lines_->text;
  }

 private:
  struct Lines {
    std::mutex mutex;
    std::vector<std::string> text;
  };
  std::shared_ptr<Lines> lines_ = std::make_shared<Lines>();
};

// Read `events` after the run has finished.
struct EventRecorder final : Exporter {
  void Export(const Snapshot& /*snapshot*/, std::span<const TareEvent> more) override {
    events.insert(events.end(), more.begin(), more.end());
  }
  std::vector<TareEvent> events;
};

// `count` numbers, each of which takes `fetch` to get; `finish` runs in the fetch that finds none.
struct Batches {
  int count = 0;
  std::function<void()> fetch = [] {};
  std::function<void()> finish = [] {};
  std::function<void()> start = [] {};

  struct Iterator {
    const Batches* batches;
    int index = 0;
    int operator*() const { return index; }
    void operator++() { ++index; }
    bool operator!=(int count) const {
      (index < count ? batches->fetch : batches->finish)();
      return index < count;
    }
  };
  Iterator begin() const {
    start();
    return {this};
  }
  int end() const { return count; }
};

class ManualRun {
 public:
  explicit ManualRun(RunOptions options = {}) : run(WithClock(std::move(options))) {
    run.AddExporter(recorder);
  }

  void Pass(double seconds) { clock->Advance(std::chrono::duration<double>(seconds)); }
  void Compile(double seconds, std::string_view backend = "manual") {
    const auto span = run.Compiling(backend);
    Pass(seconds);
  }
  void Spend(Category category, double seconds) {
    const auto scope = run.Time(category);
    Pass(seconds);
  }
  Batches Fetches(int count, double seconds_each = 0) {
    return {count, [this, seconds_each] { Pass(seconds_each); }};
  }
#ifndef STEPTARE_OPAQUE_SNAPSHOT
  std::int64_t Errors(ErrorKind kind) const { return run.Snapshot().errors[kind]; }
#endif

  CapturedLog log;
  std::shared_ptr<ManualClock> clock = std::make_shared<ManualClock>();
  std::shared_ptr<EventRecorder> recorder = std::make_shared<EventRecorder>();
  steptare::Run run;

 private:
  RunOptions WithClock(RunOptions options) {
    options.clock = clock;
    return options;
  }
};

}  // namespace steptare::test
