#include "metrics/server/routes.h"

#include <prometheus/counter.h>
#include <prometheus/registry.h>
#include <prometheus/summary.h>
#include <prometheus/text_serializer.h>

#include <random>

#include "base/process/environment.h"

namespace steptare::internal {
namespace {

// Under the names that prometheus-cpp's own server gives them.
struct ScrapeMetrics {
  prometheus::Registry registry;
  prometheus::Counter& bytes = prometheus::BuildCounter()
                                   .Name("exposer_transferred_bytes_total")
                                   .Help("Bytes of metrics served.")
                                   .Register(registry)
                                   .Add({});
  prometheus::Counter& scrapes = prometheus::BuildCounter()
                                     .Name("exposer_scrapes_total")
                                     .Help("Scrapes served.")
                                     .Register(registry)
                                     .Add({});
  prometheus::Summary& latencies =
      prometheus::BuildSummary()
          .Name("exposer_request_latencies")
          .Help("Microseconds that a scrape took.")
          .Register(registry)
          .Add({}, prometheus::Summary::Quantiles{{0.5, 0.05}, {0.9, 0.01}, {0.99, 0.001}});
};

std::string Nonce() {
  std::random_device source;
  return std::to_string(source()) + std::to_string(source()) + std::to_string(source());
}

}  // namespace

Routes RoutesOf(Site site) {
  return [site = std::move(site),
          own = std::make_shared<ScrapeMetrics>()](const WebRequest& request) -> WebReply {
    if (request.path == "/api/runs") return {.type = "application/json", .body = site.runs()};
    if (request.path == "/") {
      WebReply reply = site.page(request, Nonce());
      reply.type = "text/html; charset=utf-8";
      return reply;
    }
    if (request.path != "/metrics")
      return {.status = 404, .body = "The routes are /, /metrics and /api/runs.\n"};
    const auto start = std::chrono::steady_clock::now();
    std::string text = site.metrics();
    text += prometheus::TextSerializer().Serialize(own->registry.Collect());
    own->bytes.Increment(static_cast<double>(text.size()));
    own->scrapes.Increment();
    own->latencies.Observe(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
            .count());
    return {.body = std::move(text)};
  };
}

std::optional<double> RangeOf(const WebRequest& request) {
  const std::uint32_t seconds = ParseNumber<std::uint32_t>(request.Value("range")).value_or(0);
  return seconds > 0 ? std::optional<double>(seconds) : std::nullopt;
}

}  // namespace steptare::internal
