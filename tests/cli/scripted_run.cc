// A real run with a real log, on a manual clock: scripted_run FOLDER NAME [unpaced] < SCRIPT.
// Each line of the script is a command and its arguments, apart by tabs. It prints the live
// summary. Unless it is `unpaced`, the log is written only at `snapshot` and at the end.
#include <unistd.h>

#include <atomic>
#include <iostream>
#include <sstream>
#include <thread>
#include <utility>

#include "steptare/run.h"
#include "steptare/run_log.h"

namespace steptare {
namespace {

using Words = std::vector<std::string>;

template <typename Condition>
void WaitUntil(const Condition& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

struct OnRequest final : Exporter {
  explicit OnRequest(const char* folder) : log(folder) {}

  void Export(const Snapshot& snapshot, std::span<const TareEvent> more) override {
    events.insert(events.end(), more.begin(), more.end());
    // The first call after a request may have an older snapshot.
    if (snapshot.finished || calls_to_wait == 1) log.Export(snapshot, std::exchange(events, {}));
    if (calls_to_wait > 0) --calls_to_wait;
  }

  RunLog log;
  std::vector<TareEvent> events;
  std::atomic<int> calls_to_wait = 0;
};

class Script {
 public:
  Script(const char* folder, const char* name, bool unpaced)
      : run_({.name = name, .clock = clock_}) {
    if (unpaced) {
      const auto log = std::make_shared<RunLog>(folder);
      run_.AddExporter(log, log->options());
    } else {
      paced_ = std::make_shared<OnRequest>(folder);
      run_.AddExporter(
          paced_, {.interval = std::chrono::microseconds(200), .timeout = std::chrono::minutes(1)});
    }
  }

  void Do(const Words& words) {
    const std::string& command = words.at(0);
    const auto number = [&](std::size_t i) { return i < words.size() ? std::stod(words[i]) : 0; };
    if (command == "open") {
      phases_.push_back(run_.Phase(words.at(1)));
    } else if (command == "close") {
      phases_.pop_back();
    } else if (command == "steps") {
      for (int i = 0; i < number(1); ++i) {
        const Scope step = run_.Step();
        Spend(Category::kDataWait, number(2));
        Pass(number(3));
        run_.Add({.samples = number(4), .tokens = number(5), .padded_tokens = number(6)});
      }
    } else if (command == "compile") {
      CompileSpan span = run_.Compiling(words.at(2));
      Pass(number(1));
      span.End({.function = words.at(3), .reason = words.at(4)});
    } else if (command == "checkpoint") {
      Spend(Category::kCheckpoint, number(1));
    } else if (command == "record") {
      run_.Record(words.at(1), number(2));
    } else if (command == "resume") {
      run_.SetGlobalStep(std::stoll(words.at(1)));
    } else if (command == "snapshot") {
      paced_->calls_to_wait = 3;
      WaitUntil([&] { return paced_->calls_to_wait == 0; });
    } else if (command == "await_log_error") {
      WaitUntil([&] { return run_.Snapshot().errors[ErrorKind::kLog] > 0; });
    } else if (command == "exit") {
      std::exit(0);
    } else if (command == "die") {
      std::_Exit(0);
    } else {
      throw std::invalid_argument("no such command: " + command);
    }
  }

  std::string Finish() {
    while (!phases_.empty()) phases_.pop_back();
    return run_.Finish().Json();
  }

 private:
  void Pass(double seconds) { clock_->Advance(std::chrono::duration<double>(seconds)); }
  void Spend(Category category, double seconds) {
    const Scope scope = run_.Time(category);
    Pass(seconds);
  }

  std::shared_ptr<ManualClock> clock_ = std::make_shared<ManualClock>();
  Run run_;
  std::shared_ptr<OnRequest> paced_;
  std::vector<Scope> phases_;
};

}  // namespace
}  // namespace steptare

int main(int argc, char** argv) {
  // Root may write to any folder.
  if (std::getenv("AS_NOBODY") != nullptr && geteuid() == 0 && setuid(65534) != 0) return 1;
  steptare::Script script(argv[1], argv[2], argc > 3);
  for (std::string line; std::getline(std::cin, line);) {
    steptare::Words words;
    std::istringstream fields(line + "\t");
    for (std::string word; std::getline(fields, word, '\t');) words.push_back(word);
    script.Do(words);
  }
  std::cout << script.Finish();
}
