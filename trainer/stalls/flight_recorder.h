// The latest collective, from torch's Flight Recorder. It needs no GIL, and links no libtorch.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/process/own_thread.h"

namespace steptare::internal {

struct Collective {
  std::string name;
  std::int64_t number = 0;  // Of all that this rank has entered, sends and receives too, from 1.
  bool open = false;
  // Its process group, and how many collectives the rank has entered there. Only that can be
  // compared between ranks. A send or receive has no such count.
  std::string group;
  std::optional<std::int64_t> in_group;
  // The backend records a call as the host makes it, ahead of its device.
  bool only_queued = false;

  bool operator==(const Collective&) const = default;
};

// The first that has not ended, or else the last.
std::optional<Collective> CollectiveIn(std::string_view dump);

// One thread at a time.
class FlightRecorder {
 public:
  // Empty if torch has no recorder, nothing is in it, or it does not answer within two seconds.
  // While an earlier question has no answer, it is not asked again.
  std::optional<Collective> Latest();

 private:
  Errands questions_;
};

}  // namespace steptare::internal
