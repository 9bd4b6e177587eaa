// The routes that a job's endpoint and the service share.
#pragma once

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

// The seconds that `?range=` gives, if it is a number of them.
std::optional<double> RangeOf(const WebRequest& request);

}  // namespace steptare::internal
