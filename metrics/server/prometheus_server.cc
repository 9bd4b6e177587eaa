#include "steptare/prometheus_server.h"

#include <unistd.h>

#include <stdexcept>

#include "base/text/format.h"
#include "job/whole_job.h"
#include "metrics/metrics_text.h"
#include "metrics/server/job_page.h"
#include "metrics/server/routes.h"
#include "metrics/server/web_server.h"

namespace steptare {

struct PrometheusServer::State {
  pid_t process = getpid();
  std::shared_ptr<internal::JobPage> job;
  std::optional<internal::WebServer> server;

  ~State() {
    if (job != nullptr) job->OnEnd({});
  }
};

PrometheusServer::PrometheusServer(const SnapshotSource& source, std::string_view address,
                                   const ServerOptions& options) {
  internal::ListenAddress wanted = internal::ParseListenAddress(address);
  const std::optional<BasicAuth>& auth = options.auth;
  if (auth &&
      (auth->user.empty() || auth->password.empty() || auth->user.find(':') != std::string::npos))
    throw std::invalid_argument("basic auth needs a user with no colon in it, and a password");
  try {
    if (wanted.port != 0) wanted.port += std::min(source.identity().local_rank, 65536);
    if (wanted.port > 65535)
      throw std::runtime_error("the port plus the local rank is above 65535");
    auto state = std::make_unique<State>();
    const auto job = state->job = std::make_shared<internal::JobPage>(source);
    internal::Site site{
        .metrics = [source] { return MetricsText(source.Read()); },
        .runs = [job] { return job->Runs(); },
        .page =
            [job](auto& request, auto& nonce) {
              return internal::WebReply{.body = job->Page({nonce, internal::RangeOf(request)})};
            }};
    const auto routes = [source, own = RoutesOf(std::move(site))](auto& request) {
      const internal::Routes* other = internal::routes_of_idle_runs;
      const bool makes_way =
          other != nullptr && internal::HasMadeWay(internal::WholeJob(source.Read()));
      return (makes_way ? *other : own)(request);
    };
    state->server.emplace(wanted, options.auth, routes, [job] { job->Tick(); });
    job->OnEnd([server = &*state->server] { server->AnswerHeld(); });
    address_ = state->server->address().Text();
    state_ = std::move(state);
  } catch (const std::exception& error) {
    source.ReportError(ErrorKind::kServe,
                       Format("cannot serve metrics on {}: {}; training goes on without them",
                              wanted.Text(), error.what()));
  }
}

PrometheusServer::~PrometheusServer() {
  // It would wait for threads that a fork's child does not have.
  if (state_ != nullptr && state_->process != getpid()) [[maybe_unused]]
    const State* const leaked = state_.release();
}

std::shared_ptr<Exporter> PrometheusServer::tare_listener() const {
  return state_ ? state_->job : nullptr;
}

}  // namespace steptare
