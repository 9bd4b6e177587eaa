// Posts each stall and each end that comes after its own start, from a thread of its own. An end
// that turns out to be wrong is corrected by another post.
#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "cli/choose_run.h"
#include "job/overview.h"

namespace steptare::internal {

class Webhook {
 public:
  // Throws std::invalid_argument. No message shows the URL, which is a secret.
  Webhook(std::string url, Warn warn);

  void Note(const Overview& run, const Job& job);

 private:
  using Moment = std::chrono::steady_clock::time_point;
  struct Post {
    std::string key;
    std::string event;
    std::string body;
    Moment due;
    int tries = 0;
  };

  // `event` is what holds for `key` now. Unless it `is_news`, what is first noted is not posted.
  void Tell(const std::string& key, const std::string& run, const std::string& event,
            const std::string& detail, bool is_news, Duration wait);
  void Work(const std::stop_token& stop);

  const std::string url_;
  const Warn warn_;
  const UnixTime start_ = std::chrono::system_clock::now();
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, std::string> told_;  // What the receiver takes to be so, by key.
  std::list<Post> waiting_;
  std::jthread thread_;
};

}  // namespace steptare::internal
