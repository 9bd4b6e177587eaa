// c10d's TCPStore as the ranks' store. Linking this library also makes TcpStore() the default.
#pragma once

#include <memory>
#include <string>

#include "steptare/store.h"

namespace steptare {

// A client of the TCPStore that the job or its launcher hosts. It has a connection of its own, made
// at first use and again after a fault, and is not counted among that store's workers.
// Throws std::invalid_argument for an empty host or a port outside 1 to 65535.
std::shared_ptr<Store> TcpStore(std::string host, int port);

// The one at MASTER_ADDR and MASTER_PORT, which torchrun sets.
std::shared_ptr<Store> TcpStore();

}  // namespace steptare
