#include "steptare/pushgateway.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "base/text/format.h"
#include "base/text/text.h"
#include "job/whole_job.h"
#include "metrics/metrics_text.h"
#include "metrics/push/http_client.h"
#include "metrics/push/push_address.h"
#include "steptare/logging.h"

namespace steptare {

Pushgateway::Pushgateway(SnapshotSource source, std::string_view address, PushOptions options)
    : source_(std::move(source)), options_(std::move(options)) {
  internal::PushAddress parsed = internal::ParsePushAddress(address);
  gateway_ = std::move(parsed.url);
  credentials_ = std::move(parsed.credentials);
  if (options_.job.empty()) throw std::invalid_argument("the push's job is empty: give it a name");
  options_.job = ValidUtf8(options_.job);
  // libcurl would take a timeout of zero for none.
  if (options_.timeout <= Duration::zero()) {
    throw std::invalid_argument("the push's timeout must be above zero");
  }
  // Here, because loading a library from another thread could meet the host's fork or exit.
  internal::LoadHttpClient();
}

ExporterOptions Pushgateway::options() const {
  return {.name = "the push to " + gateway_,
          .error_kind = ErrorKind::kPush,
          .interval = options_.interval,
          .timeout = options_.timeout,
          .amend = !options_.delete_at_end};
}

void Pushgateway::Export(const Snapshot& snapshot, std::span<const TareEvent> /*events*/) {
  if (internal::HasMadeWay(internal::WholeJob(snapshot))) return;
  const auto start = std::chrono::steady_clock::now();
  if (!snapshot.finished && start < next_push_) return;
  const bool remove = snapshot.finished && options_.delete_at_end;
  internal::HttpRequest request{
      .method = remove ? "DELETE" : "PUT",
      .url = gateway_ + internal::GroupPath(options_.job, snapshot.identity),
      .credentials = credentials_,
      .ca_file = options_.ca_file,
      .content_type = "text/plain; version=0.0.4; charset=utf-8",
      .body = remove ? "" : MetricsText(snapshot),
      .timeout = options_.timeout};
  if (snapshot.finished) {
    // It ends just before the run stops waiting, so that no thread is left behind in libcurl.
    request.timeout -= request.timeout / 5;
  } else {
    // Not at once: the gateway might take a push that was given up after the last one.
    const auto grace = std::min<Duration>(options_.timeout / 10, std::chrono::milliseconds(500));
    request.give_up = [this, soonest = start + grace] {
      return std::chrono::steady_clock::now() > soonest && source_.Read().finished;
    };
  }
  try {
    internal::Send(request);
  } catch (const std::runtime_error&) {
    Pace(start, snapshot.identity.world_size);
    throw;
  }
  Pace(start, snapshot.identity.world_size);
}

// A gateway checks all that it holds at every push, so its load grows with the square of the ranks.
void Pushgateway::Pace(std::chrono::steady_clock::time_point start, int ranks) {
  // Well under the age at which the alert takes a job for gone.
  constexpr Duration kLongest = std::chrono::minutes(4);
  const Duration took = std::chrono::steady_clock::now() - start;
  const Duration pause = std::min(kLongest, 2 * (ranks - 1) * took);
  next_push_ = start + pause;
  if (pause < std::max<Duration>(2 * options_.interval, std::chrono::seconds(20)) ||
      source_.identity().rank != 0 || std::exchange(warned_, true)) {
    return;
  }
  Log(LogLevel::kWarning, Format("a push took {} s, so the {} ranks push less often: start "
                                 "the Pushgateway with --push.disable-consistency-check",
                                 Rounded(Seconds(took)), ranks));
}

}  // namespace steptare
