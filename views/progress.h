// The exporter that shows how training goes: one line redrawn on a terminal, plain lines in a pipe.
#pragma once

#include <string>

#include "job/chronicle.h"
#include "steptare/exporter.h"

namespace steptare::internal {

// Such as "step 120/400 | 812.5 samples/s net | loss 2.31 | 0:11 left | compiling".
std::string ProgressLine(const Job& job);

class Progress final : public Exporter {
 public:
  Progress();
  ExporterOptions options() const;
  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override;

 private:
  bool on_terminal_;
  bool first_ = true;
  Chronicle chronicle_;
};

}  // namespace steptare::internal
