// Hosts a TCPStore on one address. Left to itself, c10d listens on all of the machine's.
#pragma once

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <stdexcept>
#include <string>
#include <system_error>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

namespace demo {

// Port 0 takes any free one.
inline c10::intrusive_ptr<c10d::TCPStore> HostStore(const std::string& host, int port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* address = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &address) != 0) {
    throw std::invalid_argument("cannot host a store at '" + host + "': no such host");
  }
  const int listener = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const bool bound = listener >= 0 && bind(listener, address->ai_addr, address->ai_addrlen) == 0;
  const int error = errno;
  freeaddrinfo(address);
  if (!bound) {
    if (listener >= 0) close(listener);
    throw std::system_error(error, std::generic_category(),
                            "cannot host a store at " + host + ", port " + std::to_string(port));
  }
  sockaddr_in6 name{};  // The port is in the same place for IPv4.
  socklen_t size = sizeof(name);
  getsockname(listener, reinterpret_cast<sockaddr*>(&name), &size);
  return c10::make_intrusive<c10d::TCPStore>(host,
                                             c10d::TCPStoreOptions{.port = ntohs(name.sin6_port),
                                                                   .isServer = true,
                                                                   .waitWorkers = false,
                                                                   .masterListenFd = listener});
}

}  // namespace demo
