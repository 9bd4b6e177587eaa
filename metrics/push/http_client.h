// One HTTP request through the machine's own libcurl. It is loaded on demand, so a job that does
// not push needs none, and one that does gets the machine's certificates, proxies and fixes.
// Any thread may call these.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "steptare/clock.h"

namespace steptare::internal {

struct HttpRequest {
  std::string method;
  std::string url;
  std::string credentials;
  std::string ca_file;
  std::string content_type;
  std::string body;
  Duration timeout{};
  // Asked while the peer keeps us waiting; true ends the request with no error.
  std::function<bool()> give_up;
  std::string* reply = nullptr;  // Gets the body, up to 256 MiB.
};

// A reply whose status is not 2xx.
struct HttpRefusal : std::runtime_error {
  explicit HttpRefusal(const std::string& text, long code = 0, Duration wait = {})
      : std::runtime_error(text), status(code), retry_after(wait) {}

  long status;
  Duration retry_after;
};

// Loads libcurl now rather than in the first Send, which reports any failure.
void LoadHttpClient();

// Throws std::runtime_error unless the reply's status is 2xx. Redirects are not followed.
void Send(const HttpRequest& request);

}  // namespace steptare::internal
