// Posts each stall, failure and finish that comes after its own start once, from a thread of its
// own.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "cli/choose_run.h"
#include "job/overview.h"

namespace steptare::internal {

class Webhook {
 public:
  // Throws std::invalid_argument. No message shows the URL, which is a secret.
  Webhook(std::string url, Warn warn);

  void Note(const Overview& run, const Job& job);
  // What has been noted so far was so before the start.
  void Begin();

 private:
  struct Post {
    std::string body;
    std::chrono::steady_clock::time_point due;
    int tries = 0;
  };

  void Work(const std::stop_token& stop);

  const std::string url_;
  const Warn warn_;
  const UnixTime start_ = std::chrono::system_clock::now();
  bool begun_ = false;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::set<std::string> known_;  // The keys of events, and of attempts that were seen running.
  std::map<std::string, Post> waiting_;
  std::jthread thread_;
};

}  // namespace steptare::internal
