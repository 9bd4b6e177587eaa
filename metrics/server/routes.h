// The routes that a job's endpoint and the service share.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "metrics/server/http.h"

namespace steptare::internal {

struct Site {
  std::function<std::string()> metrics;
  std::function<std::string()> runs;  // As JSON.
  std::function<WebReply(const WebRequest&, const std::string& nonce)> page;
};

Routes RoutesOf(Site site);

// A process that only starts the training shows that at its endpoints, in place of a run of its
// own that has made way. What this points to must never be destroyed.
inline std::atomic<const Routes*> routes_of_idle_runs{nullptr};

// The seconds that `?range=` gives, if it is a number of them.
std::optional<double> RangeOf(const WebRequest& request);

}  // namespace steptare::internal
