#include "cli/service/webhook.h"

#include <algorithm>

#include "account/snapshot/json_writer.h"
#include "job/endings.h"
#include "metrics/push/http_client.h"

namespace steptare::internal {
namespace {

constexpr int kMaxTries = 6;
// The other ranks' logs may name the culprit by then.
constexpr std::chrono::seconds kWaitForRanks{4};

// Slack reads <...> as a link or a mention.
std::string ForSlack(std::string_view text) {
  std::string out;
  for (const char c : Printable(text))
    out += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
  return out;
}

}  // namespace

Webhook::Webhook(std::string url, Warn warn) : url_(std::move(url)), warn_(std::move(warn)) {
  if (!url_.starts_with("http://") && !url_.starts_with("https://"))
    throw std::invalid_argument("the webhook must be a URL that begins with https:// or http://");
  LoadHttpClient();
  thread_ = std::jthread([this](const std::stop_token& stop) { Work(stop); });
}

void Webhook::Begin() {
  const std::scoped_lock lock(mutex_);
  begun_ = true;
}

void Webhook::Note(const Overview& run, const Job& job) {
  const std::scoped_lock lock(mutex_);
  const auto post = [&](const std::string& key, std::string_view event, const std::string& detail,
                        bool is_news) {
    if (known_.insert(key).second && is_news)
      waiting_[key].due =
          std::chrono::steady_clock::now() + (job.HasRanks() ? kWaitForRanks : Duration{});
    if (!waiting_.contains(key)) return;
    std::string& body = waiting_[key].body = "";
    JsonObject(body)
        .Add("text", ForSlack("Run " + run.id + ": " + std::string(event) + ". " + detail))
        .Add("mrkdwn", false)
        .Add("run", ForSlack(run.id))
        .Add("event", event);
    changed_.notify_all();
  };
  for (const AttemptFigures& attempt : job.attempts) {
    const Snapshot& last = attempt.last();
    const std::string key =
        run.name + "@" + std::to_string(attempt.start.time_since_epoch().count());
    if (last.outcome == Outcome::kRunning) {
      known_.insert(key);
      if (last.stalled)
        post(key + " stall " + std::to_string(last.global_step), "stalled", run.detail, begun_);
      continue;
    }
    const std::string detail =
        &attempt == &job.attempts.back()
            ? run.detail + (run.rate ? " Net rate " + run.RateText() + "." : "")
            : OutcomeText(last.outcome, last.cause, last.message) + ", and it was started again.";
    post(key + " end", Name(last.outcome), detail,
         known_.contains(key) || attempt.last_write >= start_);
  }
}

void Webhook::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !waiting_.empty(); }) && !stop.stop_requested()) {
    const auto next =
        std::ranges::min_element(waiting_, {}, [](auto& entry) { return entry.second.due; });
    if (next->second.due > std::chrono::steady_clock::now()) {
      changed_.wait_for(lock, stop, std::chrono::milliseconds(200), [] { return false; });
      continue;
    }
    auto entry = waiting_.extract(next);
    Post& post = entry.mapped();
    lock.unlock();
    std::string fault;
    try {
      Send({.method = "POST",
            .url = url_,
            .content_type = "application/json",
            .body = post.body,
            .timeout = std::chrono::seconds(10),
            .give_up = [&] { return stop.stop_requested(); }});
    } catch (const std::runtime_error& error) {
      fault = error.what();
    }
    lock.lock();
    if (fault.empty()) continue;
    const bool again = ++post.tries < kMaxTries;
    if (post.tries == 1 || !again)
      warn_("the webhook failed (" + fault +
            (again ? "), and is tried again" : "), and a message is given up"));
    post.due = std::chrono::steady_clock::now() + std::chrono::seconds(1 << post.tries);
    if (again) waiting_.insert(std::move(entry));
  }
}

}  // namespace steptare::internal
