#include "cli/service/webhook.h"

#include <algorithm>

#include "account/snapshot/json_writer.h"
#include "base/text/format.h"
#include "metrics/push/http_client.h"

namespace steptare::internal {
namespace {

constexpr int kMaxTries = 10;
constexpr std::chrono::seconds kBetweenPosts{1};  // Slack's limit.
constexpr std::size_t kMaxDetailBytes = 1500;     // Discord takes 2,000 characters in all.
constexpr const char* kRunning = "running";
// By then an exit status may have changed the end, and other ranks' logs may name the culprit.
constexpr std::chrono::seconds kWaitForStatus{2};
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

void Webhook::Tell(const std::string& key, const std::string& run, const std::string& event,
                   const std::string& detail, bool is_news, Duration wait) {
  const std::string& told = told_.try_emplace(key, is_news ? kRunning : event).first->second;
  auto post = std::ranges::find(waiting_, key, &Post::key);
  if (event == told) {
    // What waits is a guess that has been taken back, or is told again after a failure.
    if (post != waiting_.end() && post->event != event) waiting_.erase(post);
    return;
  }
  if (post == waiting_.end())
    post = waiting_.insert(post, {.key = key, .due = std::chrono::steady_clock::now() + wait});
  post->event = event;
  const std::string text =
      Format("Run {}: {}{}. {}", run, event,
             told == kRunning ? "" : Format(", and not {} as was posted", told),
             ValidUtf8(detail, kMaxDetailBytes));
  JsonObject(post->body = "")
      .Add("text", ForSlack(text))
      .Add("mrkdwn", false)
      .Add("run", run)
      .Add("event", event)
      .AddIfSet("corrects", told == kRunning ? "" : told);
  changed_.notify_all();
}

void Webhook::Note(const Overview& run, const Job& job) {
  const std::scoped_lock lock(mutex_);
  for (const AttemptFigures& attempt : job.attempts) {
    const Snapshot& last = attempt.last();
    const bool is_last = &attempt == &job.attempts.back();
    const std::string key = Format("{}@{}", run.name, attempt.start.time_since_epoch().count());
    for (const Event& stall : attempt.stalls) {
      const bool lasts = is_last && run.state == "stalled" && &stall == &attempt.stalls.back();
      Tell(Format("{} stall {}", key, stall.number), run.id, "stalled",
           lasts ? run.detail : Format("It stood still {}.", stall.text),
           attempt.start + stall.at >= start_, job.HasRanks() ? kWaitForRanks : Duration{});
    }
    const std::string detail =
        is_last ? run.detail + (run.rate ? Format(" Net rate {}.", run.RateText()) : "")
                : Format("That was at global step {}{}{}, and it was started again.",
                         Count(last.global_step), last.cause.empty() ? "" : ", by ", last.cause);
    Tell(key, run.id, std::string(Name(last.outcome)), detail, attempt.last_write >= start_,
         job.HasRanks() ? kWaitForRanks : kWaitForStatus);
  }
}

void Webhook::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  Moment allowed;
  while (changed_.wait(lock, stop, [&] { return !waiting_.empty(); }) && !stop.stop_requested()) {
    const auto next = std::ranges::min_element(waiting_, {}, &Post::due);
    if (std::max(next->due, allowed) > std::chrono::steady_clock::now()) {
      changed_.wait_for(lock, stop, std::chrono::milliseconds(100), [] { return false; });
      continue;
    }
    Post post = std::move(*next);
    waiting_.erase(next);
    told_[post.key] = post.event;
    lock.unlock();
    HttpRefusal fault("");
    try {
      Send({.method = "POST",
            .url = url_,
            .content_type = "application/json",
            .body = post.body,
            .timeout = std::chrono::seconds(10),
            .give_up = [&] { return stop.stop_requested(); }});
    } catch (const HttpRefusal& refusal) {
      fault = refusal;
    } catch (const std::runtime_error& error) {
      fault = HttpRefusal(error.what());
    }
    lock.lock();
    const Moment now = std::chrono::steady_clock::now();
    allowed = now + std::max<Duration>(kBetweenPosts, fault.retry_after);
    if (*fault.what() == 0) continue;
    // To be asked to slow down is no failure.
    if (fault.status != 429) {
      post.tries += 1;
      if (post.tries == 1 || post.tries == kMaxTries) {
        warn_(Format("the webhook failed ({}), and {}", fault.what(),
                     post.tries == 1 ? "will be tried again" : "one message is dropped"));
      }
      post.due = now + std::chrono::seconds(1 << post.tries);
    }
    if (post.tries < kMaxTries && std::ranges::count(waiting_, post.key, &Post::key) == 0)
      waiting_.push_front(std::move(post));
  }
}

}  // namespace steptare::internal
