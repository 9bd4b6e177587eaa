#include "steptare/torch_store.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <unordered_set>

#include "base/process/environment.h"
#include "base/text/text.h"

namespace steptare {
namespace {

constexpr std::chrono::seconds kTimeout{5};

// c10d answers a refused connection with retries and pages of messages, so we ask first.
bool Listens(const std::string& host, int port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) return false;
  bool listens = false;
  for (const addrinfo* address = found; address != nullptr && !listens;
       address = address->ai_next) {
    const int probe = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0) continue;
    const timeval timeout{.tv_sec = kTimeout.count()};
    setsockopt(probe, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
    listens = connect(probe, address->ai_addr, address->ai_addrlen) == 0;
    close(probe);
  }
  freeaddrinfo(found);
  return listens;
}

class TcpClient final : public Store {
 public:
  TcpClient(std::string host, int port) : host_(std::move(host)), port_(port) {}

  void Set(const std::string& key, const std::string& value) override {
    Use([&](c10d::Store& store) { store.set(key, value); });
  }

  std::vector<std::string> Get(std::span<const std::string> keys) override {
    std::vector<std::string> values;
    Use([&](c10d::Store& store) {
      // Reading waits for a key that is not there. Appending nothing makes one, and harms none.
      for (const std::string& key : keys) {
        if (made_.insert(key).second) store.append(key, {});
      }
      for (const auto& value : store.multiGet({keys.begin(), keys.end()})) {
        values.emplace_back(value.begin(), value.end());
      }
    });
    return values;
  }

 private:
  template <typename Call>
  void Use(const Call& call) {
    const auto fault = [&](std::string_view what) {
      return "the store at " + host_ + ", port " + std::to_string(port_) + ": " + std::string(what);
    };
    if (!store_ && !Listens(host_, port_)) throw StoreNotReady(fault("nothing listens there"));
    try {
      if (!store_) {
        store_ = c10::make_intrusive<c10d::TCPStore>(
            host_, c10d::TCPStoreOptions{.port = static_cast<std::uint16_t>(port_),
                                         .waitWorkers = false,
                                         .timeout = kTimeout});
      }
      call(*store_);
    } catch (const std::exception& error) {
      store_.reset();
      made_.clear();
      const std::string_view what = error.what();  // A backtrace follows the first line.
      throw std::runtime_error(fault(what.substr(0, what.find('\n'))));
    }
  }

  std::string host_;
  int port_;
  c10::intrusive_ptr<c10d::Store> store_;
  std::unordered_set<std::string> made_;
};

[[maybe_unused]] const bool kRegistered = (internal::SetDefaultStore(TcpStore), true);

}  // namespace

std::shared_ptr<Store> TcpStore(std::string host, int port) {
  if (host.empty() || port < 1 || port > 65535) {
    throw std::invalid_argument("there can be no store at host '" + Printable(host) + "', port " +
                                std::to_string(port) + ": give a host and a port from 1 to 65535");
  }
  return std::make_shared<TcpClient>(std::move(host), port);
}

std::shared_ptr<Store> TcpStore() {
  const std::string host = internal::Variable("MASTER_ADDR");
  const std::string text = internal::Variable("MASTER_PORT");
  const std::optional<int> port = internal::ParseNumber<int>(text);
  if (host.empty() || !port) {
    throw std::invalid_argument("MASTER_ADDR is '" + Printable(host) + "' and MASTER_PORT is '" +
                                Printable(text) +
                                "': to merge ranks, set them to the host and port of the job's "
                                "TCPStore, as torchrun does");
  }
  return TcpStore(host, *port);
}

}  // namespace steptare
