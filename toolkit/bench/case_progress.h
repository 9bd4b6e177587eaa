// Says on standard error how far one case has come. On a terminal its line counts the seconds.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <iostream>
#include <string>

#include "base/text/text.h"
#include "steptare/bench_report.h"

namespace steptare::internal {

class CaseProgress {
 public:
  CaseProgress(bool shown, std::size_t number, std::size_t cases)
      : shown_(shown), lead_("[" + std::to_string(number) + "/" + std::to_string(cases) + "] ") {}
  ~CaseProgress() { Show(""); }
  CaseProgress(const CaseProgress&) = delete;
  CaseProgress& operator=(const CaseProgress&) = delete;

  void Begin(const std::string& stage) {
    stage_ = lead_ + stage;
    seconds_ = 0;
    Show(terminal_ ? stage_ : stage_ + "\n");
  }

  void Tick(Duration elapsed) {
    if (!terminal_ || elapsed < std::chrono::seconds(seconds_ + 1)) return;
    seconds_ = elapsed / std::chrono::seconds(1);
    Show(stage_ + ", " + std::to_string(seconds_) + " s");
  }

  void End(const BenchResult& result) const {
    std::string text = lead_ + Name(result.bench_case) + ": ";
    if (result.failure) {
      text += "failed\n";
      for (const auto line : Words(result.failure->details, '\n'))
        text += "    " + Printable(line) + "\n";
    } else if (result.steady) {
      text += Rounded(Seconds(result.steady->median) * 1e3) + " ms a step\n";
    } else {
      text += "no steady step\n";
    }
    Show(text);
  }

 private:
  void Show(const std::string& text) const {
    if (shown_) std::cerr << (terminal_ ? "\r\x1b[K" + text : text) << std::flush;
  }

  const bool shown_;
  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  const std::string lead_;
  std::string stage_;
  std::int64_t seconds_ = 0;
};

}  // namespace steptare::internal
