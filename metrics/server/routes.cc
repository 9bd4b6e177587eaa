#include "metrics/server/routes.h"

#include <random>

#include "base/process/environment.h"
#include "base/text/format.h"

namespace steptare::internal {

Routes RoutesOf(Site site) {
  return [site = std::move(site)](const WebRequest& request) -> WebReply {
    if (request.path == "/api/runs") return {.type = "application/json", .body = site.runs()};
    if (request.path == "/") {
      std::random_device random;
      const std::string nonce = Format("{}{}{}", random(), random(), random());
      WebReply reply = site.page(request, nonce);
      reply.type = "text/html; charset=utf-8";
      return reply;
    }
    if (request.path != "/metrics")
      return {.status = 404, .body = "The routes are /, /metrics and /api/runs.\n"};
    return {.body = site.metrics()};
  };
}

std::optional<double> RangeOf(const WebRequest& request) {
  const std::uint32_t seconds = ParseNumber<std::uint32_t>(request.Value("range")).value_or(0);
  return seconds > 0 ? std::optional<double>(seconds) : std::nullopt;
}

}  // namespace steptare::internal
