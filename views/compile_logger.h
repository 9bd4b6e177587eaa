// The exporter that logs one line per compile.
#pragma once

#include "steptare/exporter.h"

namespace steptare::internal {

class CompileLogger final : public Exporter {
 public:
  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override;
};

}  // namespace steptare::internal
