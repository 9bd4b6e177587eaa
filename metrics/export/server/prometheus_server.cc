#include "steptare/prometheus_server.h"

#include <prometheus/exposer.h>
#include <unistd.h>

#include <stdexcept>

#include "metrics/export/server/listen_address.h"
#include "metrics/export/server/server_sockets.h"
#include "metrics/process/blocked_signals.h"
#include "steptare/prometheus_adapter.h"

namespace steptare {
namespace {

// Takes the same time wherever the first difference is.
bool SameSecret(const std::string& given, const std::string& secret) {
  unsigned difference = given.size() != secret.size() ? 1 : 0;
  for (std::size_t i = 0; i < given.size(); ++i) {
    difference |= static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

void Check(const BasicAuth& auth) {
  if (auth.user.empty() || auth.password.empty() || auth.user.find(':') != std::string::npos) {
    throw std::invalid_argument("basic auth needs a user with no colon in it, and a password");
  }
}

}  // namespace

struct PrometheusServer::State {
  pid_t process = getpid();
  std::shared_ptr<prometheus::Collectable> metrics;
  std::optional<internal::ServerSockets> sockets;
  std::optional<prometheus::Exposer> exposer;
};

PrometheusServer::PrometheusServer(const SnapshotSource& source, std::string_view address,
                                   const ServerOptions& options) {
  internal::ListenAddress wanted = internal::ParseListenAddress(address);
  if (options.auth) Check(*options.auth);
  try {
    if (wanted.port != 0) wanted.port += std::min(source.identity().local_rank, 65536);
    if (wanted.port > 65535) throw std::runtime_error("with the local rank added, that is no port");
    internal::ListenAddress bound = internal::ProbeAddress(wanted);
    auto state = std::make_unique<State>();
    const BlockedSignals blocked;
    // A client that sends slowly holds a thread until the timeout, so there are several.
    prometheus::Exposer& exposer = state->exposer.emplace(std::vector<std::string>{
        "listening_ports", bound.Text(), "num_threads", "8", "request_timeout_ms", "2000"});
    bound.port = exposer.GetListeningPorts().at(0);
    state->sockets.emplace(bound);
    if (options.auth) {
      exposer.RegisterAuth(
          [auth = *options.auth](const std::string& user, const std::string& password) {
            return SameSecret(user + ":" + password, auth.user + ":" + auth.password);
          },
          "steptare");
    }
    state->metrics = MakeCollectable(source);
    exposer.RegisterCollectable(state->metrics);
    address_ = bound.Text();
    state_ = std::move(state);
  } catch (const std::exception& error) {
    source.ReportError(ErrorKind::kServe, "cannot serve metrics on " + wanted.Text() + ": " +
                                              error.what() + "; training goes on without them");
  }
}

PrometheusServer::~PrometheusServer() {
  if (state_ == nullptr) return;
  if (state_->process != getpid()) {
    // The exposer would wait for threads that a fork's child does not have.
    [[maybe_unused]] const State* const leaked = state_.release();
    return;
  }
  state_->sockets->CutOffClients();
}

}  // namespace steptare
