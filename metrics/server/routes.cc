#include "metrics/server/routes.h"

#include <random>

#include "base/process/environment.h"

namespace steptare::internal {
namespace {

std::string Nonce() {
  std::random_device source;
  return std::to_string(source()) + std::to_string(source()) + std::to_string(source());
}

}  // namespace

Routes RoutesOf(Site site) {
  return [site = std::move(site)](const WebRequest& request) -> WebReply {
    if (request.path == "/api/runs") return {.type = "application/json", .body = site.runs()};
    if (request.path == "/") {
      WebReply reply = site.page(request, Nonce());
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
