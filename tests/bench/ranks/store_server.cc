#include "tests/bench/ranks/store_server.h"

#include "examples/ranks/host_store.h"

namespace steptare::bench {

struct StoreServer::Hosted {
  c10::intrusive_ptr<c10d::TCPStore> store = demo::HostStore("127.0.0.1", 0);
};

StoreServer::StoreServer() : hosted_(std::make_unique<Hosted>()) {}
StoreServer::~StoreServer() = default;

int StoreServer::port() const { return hosted_->store->getPort(); }

void StoreServer::Set(const std::string& key, const std::string& value) {
  hosted_->store->Store::set(key, value);
}

double StoreServer::Keys() { return static_cast<double>(hosted_->store->getNumKeys()); }

double StoreServer::Bytes() {
  double bytes = 0;
  for (const std::string& key : hosted_->store->listKeys()) {
    bytes += static_cast<double>(key.size() + hosted_->store->get(key).size());
  }
  return bytes;
}

}  // namespace steptare::bench
