// The latest collective, from torch's Flight Recorder. It needs no GIL, and links no libtorch.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace steptare::internal {

struct Collective {
  std::string name;
  std::int64_t number = 0;  // Of all that this rank has entered, from 1.
  bool open = false;

  bool operator==(const Collective&) const = default;
};

// The first that has not ended, or else the last.
std::optional<Collective> CollectiveIn(std::string_view dump);

// Empty if torch has no recorder, nothing is in it, or it does not answer within two seconds.
std::optional<Collective> LatestCollective();

}  // namespace steptare::internal
