// HTTP, by cpp-httplib: from the bytes of a request to those of its reply. It does no I/O.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace steptare::internal {

struct WebRequest {
  std::string path;
  std::multimap<std::string, std::string> query;

  std::string Value(const std::string& name) const {
    const auto found = query.find(name);
    return found == query.end() ? "" : found->second;
  }
};

struct WebReply {
  int status = 200;
  std::string type = "text/plain; charset=utf-8";
  std::string body;
};

// Called for GET and HEAD, from several threads at once. An exception gives status 500.
using Routes = std::function<WebReply(const WebRequest&)>;

class Http {
 public:
  // `credentials` is USER:PASSWORD, or empty if none are asked for.
  Http(Routes routes, const std::string& credentials);
  ~Http();
  Http(const Http&) = delete;
  Http& operator=(const Http&) = delete;

  // Any thread may call it. The connection ends after the reply.
  std::string Answer(std::string_view head) const;

 private:
  class Server;
  std::unique_ptr<Server> server_;
};

}  // namespace steptare::internal
