// Listens, and answers on threads of its own. No thread ever waits for a client, so those that
// stall hold nobody up. The child of a fork holds none of its sockets, and must not destroy it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "metrics/server/http.h"
#include "metrics/server/listen_address.h"
#include "steptare/prometheus_server.h"

namespace steptare::internal {

// From STEPTARE_SERVE_AUTH's USER:PASSWORD. Empty if that is unset or `none`. Throws
// std::invalid_argument.
std::optional<BasicAuth> AuthSetting();

class WebServer {
 public:
  // Off loopback with no `auth`, it serves only /metrics, unless STEPTARE_SERVE_AUTH is `none`.
  // `tick` is called about once a second. Throws std::runtime_error with the cause.
  WebServer(const ListenAddress& address, const std::optional<BasicAuth>& auth, Routes routes,
            std::function<void()> tick = {});
  // Cuts off any client.
  ~WebServer();
  WebServer(const WebServer&) = delete;
  WebServer& operator=(const WebServer&) = delete;

  // Numeric, with the port that was bound.
  const ListenAddress& address() const { return address_; }

  // A server with a `tick` holds a request with `held=1` for two seconds, so that an open page
  // always has one waiting. This answers those now, and returns once they are sent.
  void AnswerHeld();

  struct Sockets;

 private:
  void Serve(std::size_t thread);
  void ListenAgain();
  void Stop();

  bool metrics_only_ = false;
  Http http_;
  std::function<void()> tick_;
  ListenAddress address_;
  Sockets* sockets_ = nullptr;
  std::atomic<bool> holds_;
  std::atomic<int> unanswered_{0};  // Those that were held.
  std::atomic<std::chrono::steady_clock::time_point> last_held_;
  std::vector<std::thread> threads_;
};

}  // namespace steptare::internal
