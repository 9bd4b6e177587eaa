// The exporter that logs one line per compile.
#pragma once

#include <string>
#include <vector>

#include "steptare/exporter.h"

namespace steptare::internal {

class CompileLogger final : public Exporter {
 public:
  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override;

 private:
  struct Held {
    int count = 0;
    Duration time{};
    Duration first{};
    Duration last{};
    std::vector<std::string> lines;
  };

  void Release();

  Held held_;
};

}  // namespace steptare::internal
