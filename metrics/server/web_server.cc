#include "metrics/server/web_server.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <stdexcept>
#include <system_error>

#include "base/process/descriptor.h"
#include "base/process/own_thread.h"
#include "base/process/settings.h"
#include "steptare/logging.h"

namespace steptare::internal {
namespace {

using Moment = std::chrono::steady_clock::time_point;

constexpr std::size_t kThreads = 3;
// Of each thread. Past either, its oldest client is dropped: descriptors and memory are the job's.
constexpr std::size_t kMaxClients = 32;
constexpr std::size_t kMaxUnsentBytes = 32 << 20;
constexpr std::size_t kMaxHeadBytes = 16 << 10;
// For a request to arrive, and for a client to take any of its reply.
constexpr std::chrono::seconds kPatience{5};
constexpr std::chrono::seconds kHold{2};
constexpr std::chrono::milliseconds kLookAtHeld{25};
// For a page that has just been answered to ask again; and the most that a job's end waits.
constexpr std::chrono::milliseconds kToAskAgain{250};
constexpr std::chrono::milliseconds kLongestFarewell{500};
constexpr std::string_view kTooLarge =
    "HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Length: 0\r\nConnection: "
    "close\r\n\r\n";

constexpr const char* kAuthVariable = "STEPTARE_SERVE_AUTH";
constexpr const char* kOnlyMetrics =
    "only /metrics is served, because other hosts can reach this address and it has no password. "
    "For the page, set STEPTARE_SERVE_AUTH=USER:PASSWORD, or STEPTARE_SERVE_AUTH=none to open it "
    "to all";

bool OpensAll() { return TextSetting({}, kAuthVariable) == "none"; }

WebReply ClosedRoute(const WebRequest& request) {
  if (request.path != "/") return {.status = 403, .body = std::string(kOnlyMetrics) + "\n"};
  const std::string head = R"(<!doctype html><html lang="en"><title>Steptare</title>)";
  return {.type = "text/html; charset=utf-8",
          .body = head + "<h1>Steptare</h1><p>Here " + kOnlyMetrics +
                  ".</p><p><a href=\"metrics\">/metrics</a></p></html>\n"};
}

}  // namespace

// These are reused and never freed, so a fork's child can walk them with no lock.
struct WebServer::Sockets {
  std::atomic<bool> taken{true};
  std::atomic<bool> stopping{false};
  Descriptor listener;
  std::array<std::array<Descriptor, kMaxClients>, kThreads> clients;
  Sockets* next = nullptr;

  void CloseAll() {
    listener.Close();
    for (auto& own : clients) std::ranges::for_each(own, &Descriptor::Close);
  }
};

namespace {

std::atomic<WebServer::Sockets*> all_sockets{nullptr};

WebServer::Sockets* TakeSockets() {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    for (WebServer::Sockets* each = all_sockets; each != nullptr; each = each->next)
      each->CloseAll();
  });
  for (WebServer::Sockets* each = all_sockets; each != nullptr; each = each->next) {
    if (!each->taken.exchange(true)) return each;
  }
  auto* fresh = new WebServer::Sockets{.next = all_sockets};
  while (!all_sockets.compare_exchange_weak(fresh->next, fresh)) {
  }
  return fresh;
}

ListenAddress Listen(const ListenAddress& address, Descriptor& listener) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* chosen = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &chosen);
      error != 0)
    throw std::runtime_error(gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(chosen, freeaddrinfo);
  // Where a name has both kinds, as localhost does, scrapers expect IPv4.
  for (addrinfo* each = chosen; each != nullptr && chosen->ai_family != AF_INET;
       each = each->ai_next) {
    if (each->ai_family == AF_INET) chosen = each;
  }
  const auto check = [](int result) {
    if (result < 0) throw std::runtime_error(std::generic_category().message(errno));
    return result;
  };
  listener.Reset(check(socket(chosen->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)));
  const auto set = [&](int level, int option, int value) {
    setsockopt(listener.Number(), level, option, &value, sizeof(value));
  };
  set(SOL_SOCKET, SO_REUSEADDR, 1);
  if (chosen->ai_family == AF_INET6) set(IPPROTO_IPV6, IPV6_V6ONLY, 1);
  // The kernel keeps a client that has sent nothing for this long, so it takes no descriptor.
  set(IPPROTO_TCP, TCP_DEFER_ACCEPT, 600);
  check(::bind(listener.Number(), chosen->ai_addr, chosen->ai_addrlen));
  check(listen(listener.Number(), SOMAXCONN));
  check(getsockname(listener.Number(), chosen->ai_addr, &chosen->ai_addrlen));
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(chosen->ai_addr, chosen->ai_addrlen, host.data(), host.size(), port.data(),
              port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), std::stoi(port.data())};
}

struct Client {
  enum State { kAsking, kHeld, kTaking, kLeaving };
  State state = kAsking;
  std::string bytes;
  std::size_t sent = 0;
  Moment deadline;
  bool was_held = false;

  // False once the connection is over.
  bool GoOn(const Descriptor& socket, const Http& http, bool holds) {
    const auto waits = [](ssize_t result) {
      return result < 0 && (errno == EAGAIN || errno == EINTR);
    };
    if (state == kHeld) {
      bytes = http.Answer(bytes);
      state = kTaking;
    } else if (state != kTaking) {
      std::array<char, kMaxHeadBytes + 1> more;
      const ssize_t got = recv(socket.Number(), more.data(), more.size(), 0);
      // What it still sends is read, since closing on unread bytes would take its reply away.
      if (got <= 0 || state == kLeaving) return got > 0 || waits(got);
      bytes.append(more.data(), got);
      const std::size_t end = std::min(bytes.find("\n\r\n"), bytes.find("\n\n"));
      if (end == bytes.npos && bytes.size() <= kMaxHeadBytes) return true;
      if (holds && end <= kMaxHeadBytes && bytes.find("held=1") < bytes.find('\n')) {
        state = kHeld;
        was_held = true;
        deadline = std::chrono::steady_clock::now() + kHold;
        return true;
      }
      bytes = end > kMaxHeadBytes ? std::string(kTooLarge) : http.Answer(bytes);
      state = kTaking;
    }
    const ssize_t put =
        send(socket.Number(), bytes.data() + sent, bytes.size() - sent, MSG_NOSIGNAL);
    if (put < 0) return waits(put);
    deadline = std::chrono::steady_clock::now() + kPatience;
    sent += put;
    if (sent < bytes.size()) return true;
    std::string().swap(bytes);
    state = kLeaving;
    return shutdown(socket.Number(), SHUT_WR) == 0;
  }
};

}  // namespace

std::optional<BasicAuth> AuthSetting() {
  const std::string text = TextSetting({}, kAuthVariable).value_or("");
  if (text.empty() || OpensAll()) return std::nullopt;
  const std::size_t colon = text.find(':');
  if (colon == std::string::npos || colon == 0 || colon + 1 == text.size()) {
    throw std::invalid_argument("STEPTARE_SERVE_AUTH must be USER:PASSWORD, or none");
  }
  return BasicAuth{text.substr(0, colon), text.substr(colon + 1)};
}

WebServer::WebServer(const ListenAddress& address, const std::optional<BasicAuth>& auth,
                     Routes routes, std::function<void()> tick)
    : http_(
          [this, routes = std::move(routes)](const WebRequest& request) {
            return metrics_only_ && request.path != "/metrics" ? ClosedRoute(request)
                                                               : routes(request);
          },
          auth ? auth->user + ":" + auth->password : ""),
      tick_(std::move(tick)),
      sockets_(TakeSockets()),
      holds_(tick_ != nullptr) {
  try {
    address_ = Listen(address, sockets_->listener);
    metrics_only_ = !auth && !address_.IsLoopback() && !OpensAll();
    if (metrics_only_) Log(LogLevel::kInfo, address_.Text() + ": " + kOnlyMetrics);
    threads_.reserve(kThreads);
    for (std::size_t i = 0; i < kThreads; ++i)
      threads_.push_back(StartThread(&WebServer::Serve, this, i));
  } catch (...) {
    Stop();
    throw;
  }
}

// The job has closed the socket.
void WebServer::ListenAgain() try {
  Listen(address_, sockets_->listener);
} catch (const std::exception&) {
  sockets_->listener.Close();  // The other threads may hold the old one for another second.
}

WebServer::~WebServer() { Stop(); }

void WebServer::AnswerHeld() {
  holds_ = false;
  const Moment limit = std::chrono::steady_clock::now() + kLongestFarewell;
  for (Moment now; (now = std::chrono::steady_clock::now()) < limit &&
                   (unanswered_ > 0 || now < last_held_.load() + kToAskAgain);)
    std::this_thread::sleep_for(kLookAtHeld / 5);
}

void WebServer::Stop() {
  sockets_->stopping = true;
  shutdown(sockets_->listener.Number(), SHUT_RDWR);  // It wakes the threads.
  for (std::thread& thread : threads_) thread.join();
  sockets_->CloseAll();
  sockets_->stopping = false;
  sockets_->taken = false;
}

void WebServer::Serve(std::size_t thread) {
  auto& sockets = sockets_->clients.at(thread);
  std::array<Client, kMaxClients> clients;
  const auto drop = [&](std::size_t i) {
    sockets[i].Close();
    unanswered_ -= clients[i].was_held ? 1 : 0;
    std::string().swap(clients[i].bytes);
    clients[i] = {};
  };
  const auto go_on = [&](std::size_t i) {
    try {
      Client& client = clients[i];
      const bool was_held = client.was_held;
      const bool holds = holds_;
      const bool goes_on = client.GoOn(sockets[i], http_, holds);
      if (client.was_held && holds) last_held_ = std::chrono::steady_clock::now();
      client.was_held = client.was_held && client.state != Client::kLeaving;
      unanswered_ += int{client.was_held} - int{was_held};
      if (goes_on) return;
    } catch (const std::exception&) {
      // Ignored: there was no memory for the reply, and the client is dropped.
    }
    drop(i);
  };
  while (!sockets_->stopping) {
    std::array<pollfd, kMaxClients + 1> waits{};
    for (std::size_t i = 0; i < kMaxClients; ++i)
      waits[i] = {clients[i].state == Client::kHeld ? -1 : sockets[i].Number(),
                  clients[i].state == Client::kTaking ? short{POLLOUT} : short{POLLIN}};
    if (thread == 0 && sockets_->listener.Number() < 0) ListenAgain();
    waits.back() = {sockets_->listener.Number(), POLLIN};
    const bool has_held = std::ranges::count(clients, Client::kHeld, &Client::state) > 0;
    poll(waits.data(), waits.size(), has_held ? kLookAtHeld.count() : 1000);
    if (thread == 0 && tick_) tick_();
    std::size_t unsent = 0;
    for (std::size_t i = 0; i < kMaxClients && !sockets_->stopping; ++i) {
      const bool is_due =
          clients[i].state == Client::kHeld &&
          (!holds_ || clients[i].deadline < std::chrono::steady_clock::now() + kLookAtHeld);
      if (waits[i].revents != 0 || is_due) go_on(i);
      const bool late = clients[i].deadline < std::chrono::steady_clock::now();
      if (clients[i].deadline != Moment() && clients[i].state != Client::kHeld &&
          (late || unsent > kMaxUnsentBytes))
        drop(i);
      unsent += clients[i].bytes.size();
    }
    if (waits.back().revents == 0) continue;
    const int socket =
        accept4(sockets_->listener.Number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0 && (errno == EMFILE || errno == ENFILE)) poll(nullptr, 0, 100);
    if (socket < 0) continue;
    const auto worth = [](const Client& client) {
      return std::pair(client.state == Client::kTaking, client.deadline);
    };
    const std::size_t oldest = std::ranges::min_element(clients, {}, worth) - clients.begin();
    drop(oldest);
    sockets[oldest].Reset(socket);
    clients[oldest].deadline = std::chrono::steady_clock::now() + kPatience;
    go_on(oldest);
  }
}

}  // namespace steptare::internal
