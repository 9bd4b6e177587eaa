// The sockets of prometheus-cpp's web server, which has no accessor for them. They are found among
// the process's descriptors by their local address.
#pragma once

#include "metrics/export/server/listen_address.h"

namespace steptare::internal {

// Resolves the host and tries the port, since the web server does not say why it cannot bind.
// Returns the numeric address; throws std::runtime_error with the cause.
ListenAddress ProbeAddress(const ListenAddress& address);

// While one lives, the child of a fork holds none of the server's sockets: otherwise a child that
// outlives its parent keeps the port, and scrapes hang.
class ServerSockets {
 public:
  // For a numeric address that is being listened on.
  explicit ServerSockets(const ListenAddress& address);
  ~ServerSockets();
  ServerSockets(const ServerSockets&) = delete;
  ServerSockets& operator=(const ServerSockets&) = delete;

  // Ends the connections under way, which a slow client could otherwise hold open for good.
  void CutOffClients() const;

  struct Entry;

 private:
  Entry* entry_;
};

}  // namespace steptare::internal
