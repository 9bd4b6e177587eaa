// The limits that cgroups, of version 1 or 2, set for this process. What cannot be read is empty.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace steptare::internal {

class Cgroup {
 public:
  // `proc` has the files `cgroup` and `mountinfo`.
  explicit Cgroup(const std::string& proc = "/proc/self");

  // Of the group, from ours up, that has the least room. Cached files count as room.
  struct Memory {
    double limit = 0;
    double used = 0;
  };
  std::optional<Memory> TightestMemory() const;

  // Of the group that allows the fewest cores.
  struct Quota {
    double cores = 0;
    std::optional<double> throttled_seconds;
  };
  std::optional<Quota> TightestQuota() const;

 private:
  // Folders, ours first.
  std::vector<std::string> memory_;
  std::vector<std::string> cpu_;
};

}  // namespace steptare::internal
