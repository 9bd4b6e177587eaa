// The numbers of parts. Those that are found come first; a program may use their names too.
#pragma once

#include <array>
#include <cstdint>

#include "account/ledger/limits.h"

namespace steptare::internal {

enum Part : std::uint8_t {
  kRest,
  kForward,
  kBackward,
  kOptimizer,
  kInference,
  kTransfer,
  kCommunication,
  kGc,
  // A call without gradients. It is booked as inference where its prefix trains, else as forward.
  kNoGradients,
  kOverflowPart,
  kFirstOwnPart,
};
inline constexpr std::array<const char*, kFirstOwnPart> kPartNames = {
    "rest",     "forward",       "backward", "optimizer", "inference",
    "transfer", "communication", "gc",       "inference", "overflow"};
inline constexpr int kMaxParts = kFirstOwnPart + kMaxOwnParts;

}  // namespace steptare::internal
