// The NVIDIA devices on which this process has a context, through the driver's own libraries. It
// never starts CUDA, and loads NVML only once there is such a device. One thread at a time.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace steptare::internal {

// The little of nvml.h that is used. A test holds it against the real header.
namespace nvml {
using Handle = struct Opaque*;
struct Utilization {
  unsigned gpu;
  unsigned memory;
};
// The power cap, a slowdown by the hardware, heat as software and hardware see it, and the power
// brake.
inline constexpr unsigned long long kThrottled = 0x4 | 0x8 | 0x20 | 0x40 | 0x80;
}  // namespace nvml

class Nvml {
 public:
  struct Reading {
    int device = 0;   // As CUDA numbers it.
    std::string bus;  // The same for every process of the host.
    std::optional<double> utilization;
    std::optional<double> watts;
    std::optional<double> joules;  // Since the device was first seen.
    std::optional<double> throttled;
  };
  std::vector<Reading> Read();

 private:
  struct Known {
    nvml::Handle handle = nullptr;
    std::string bus;
    std::optional<unsigned long long> millijoules;
    double joules = 0;
  };

  void LookForDevices();

  void* cuda_ = nullptr;
  std::optional<void*> nvml_;  // Null if it could not be started.
  std::map<int, Known> devices_;
};

}  // namespace steptare::internal
