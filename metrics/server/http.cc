#include "metrics/server/http.h"

// Under a name of our own, since the host may have another release of it.
#define httplib steptare_httplib
#include <httplib.h>
#include <zlib.h>

#include <csignal>

namespace steptare::internal {
namespace {

class Bytes final : public httplib::Stream {
 public:
  explicit Bytes(std::string_view in) : in_(in) {}

  bool is_readable() const override { return true; }
  bool wait_readable() const override { return true; }
  bool wait_writable() const override { return true; }
  ssize_t read(char* into, std::size_t size) override {
    size = in_.copy(into, size);
    in_.remove_prefix(size);
    return static_cast<ssize_t>(size);
  }
  ssize_t write(const char* from, std::size_t size) override {
    out.append(from, size);
    return static_cast<ssize_t>(size);
  }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return INVALID_SOCKET; }
  time_t duration() const override { return 0; }

  std::string out;

 private:
  std::string_view in_;
};

// Takes the same time wherever the first difference is.
bool SameSecret(std::string_view given, std::string_view secret) {
  unsigned difference = given.size() != secret.size() ? 1 : 0;
  for (std::size_t i = 0; i < given.size(); ++i) {
    difference |= static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

// At the fastest level: the library's own takes three times as long, of the job's cores.
std::string Gzipped(std::string text) {
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY) !=
      Z_OK)
    throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> open(&stream, deflateEnd);
  std::string packed;
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  for (int state = Z_OK; state == Z_OK;) {
    packed.resize(stream.total_out + text.size() / 8 + 1024);
    stream.next_out = reinterpret_cast<Bytef*>(packed.data() + stream.total_out);
    stream.avail_out = packed.size() - stream.total_out;
    state = deflate(&stream, Z_FINISH);
  }
  packed.resize(stream.total_out);
  return packed;
}

WebReply Route(const Routes& routes, const std::string& secret, const httplib::Request& request,
               httplib::Response& response) {
  const std::string given = request.get_header_value("Authorization");
  const std::size_t space = given.find(' ');
  if (!secret.empty() && !(httplib::detail::case_ignore::equal(given.substr(0, space), "Basic") &&
                           SameSecret(given.substr(space + 1), secret))) {
    response.set_header("WWW-Authenticate", "Basic realm=\"steptare\"");
    return {.status = 401, .body = "This needs a user and a password.\n"};
  }
  if (request.method != "GET" && request.method != "HEAD") {
    response.set_header("Allow", "GET, HEAD");
    return {.status = 405, .body = "Every route is read-only.\n"};
  }
  if (request.get_header_value_u64("Content-Length") > 0 || request.has_header("Transfer-Encoding"))
    return {.status = 413, .body = "No route takes a body.\n"};
  try {
    return routes({request.path, {request.params.begin(), request.params.end()}});
  } catch (const std::exception& error) {
    return {.status = 500, .body = std::string(error.what()) + "\n"};
  }
}

}  // namespace

class Http::Server : public httplib::Server {
 public:
  using httplib::Server::process_request;
};

Http::Http(Routes routes, const std::string& credentials) {
  // The library has the whole process ignore SIGPIPE, which is not ours to decide.
  struct sigaction action{};
  sigaction(SIGPIPE, nullptr, &action);
  server_ = std::make_unique<Server>();
  sigaction(SIGPIPE, &action, nullptr);
  server_->set_default_headers({{"Cache-Control", "no-store"},
                                {"X-Content-Type-Options", "nosniff"},
                                {"Referrer-Policy", "no-referrer"}});
  server_->set_pre_routing_handler(
      [routes = std::move(routes), secret = httplib::detail::base64_encode(credentials)](
          auto& request, auto& response) {
        WebReply reply = Route(routes, secret, request, response);
        const std::string accepted = request.get_header_value("Accept-Encoding");
        if (reply.status == 200 && accepted.find("gzip") != accepted.npos &&
            accepted.find("gzip;q=0,") == accepted.npos && !accepted.ends_with("gzip;q=0")) {
          reply.body = Gzipped(std::move(reply.body));
          response.set_header("Content-Encoding", "gzip");
        }
        response.status = reply.status;
        response.set_content(std::move(reply.body), reply.type);
        return httplib::Server::HandlerResponse::Handled;
      });
}

Http::~Http() = default;

std::string Http::Answer(std::string_view head) const {
  Bytes bytes(head);
  bool closed = false;
  server_->process_request(bytes, "", 0, "", 0, /*close_connection=*/true, closed,
                           [](httplib::Request& request) { request.ranges.clear(); });
  return std::move(bytes.out);
}

}  // namespace steptare::internal
