// A real TCPStore on loopback, behind a header that needs no libtorch.
#pragma once

#include <memory>
#include <string>

namespace steptare::bench {

class StoreServer {
 public:
  StoreServer();
  ~StoreServer();

  int port() const;
  // Does not wait for the store; Keys does.
  void Set(const std::string& key, const std::string& value);
  double Keys();
  double Bytes();

 private:
  struct Hosted;
  std::unique_ptr<Hosted> hosted_;
};

}  // namespace steptare::bench
