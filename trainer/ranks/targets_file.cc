#include "trainer/ranks/targets_file.h"

#include "base/process/proc.h"

namespace steptare::internal {

std::string ReachableAddress(const std::string& bound) {
  if (!bound.starts_with("0.0.0.0:") && !bound.starts_with("[::]:")) return bound;
  const std::string host = HostName();
  return host.empty() ? bound : host + bound.substr(bound.rfind(':'));
}

std::string TargetsText(std::span<const std::string> addresses) {
  constexpr std::string_view kAllowed =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.:[]%";
  std::string list;
  for (const std::string& address : addresses) {
    if (address.empty() || address.find_first_not_of(kAllowed) != std::string::npos) continue;
    list += (list.empty() ? "\n  \"" : ",\n  \"") + address + '"';
  }
  return "[{\"targets\": [" + list + "\n]}]\n";
}

}  // namespace steptare::internal
