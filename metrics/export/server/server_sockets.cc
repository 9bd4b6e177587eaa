#include "metrics/export/server/server_sockets.h"

#include <dirent.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace steptare::internal {

// Entries are reused and never freed, so a fork's child can walk them with no lock.
struct ServerSockets::Entry {
  std::atomic<bool> taken{true};
  std::atomic<bool> live{false};
  sockaddr_storage address{};
  Entry* next = nullptr;
};

namespace {

std::atomic<ServerSockets::Entry*> entries{nullptr};

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

AddressList Resolve(const ListenAddress& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (error != 0) throw std::runtime_error(gai_strerror(error));
  return {found, freeaddrinfo};
}

bool IsBoundTo(int descriptor, const sockaddr_storage& server) {
  sockaddr_storage local{};
  socklen_t size = sizeof(local);
  int type = 0;
  socklen_t type_size = sizeof(type);
  if (getsockname(descriptor, reinterpret_cast<sockaddr*>(&local), &size) != 0 ||
      local.ss_family != server.ss_family ||
      getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &type_size) != 0 || type != SOCK_STREAM) {
    return false;
  }
  if (server.ss_family == AF_INET) {
    const auto& mine = reinterpret_cast<const sockaddr_in&>(local);
    const auto& wanted = reinterpret_cast<const sockaddr_in&>(server);
    return mine.sin_port == wanted.sin_port &&
           (wanted.sin_addr.s_addr == INADDR_ANY || mine.sin_addr.s_addr == wanted.sin_addr.s_addr);
  }
  const auto& mine = reinterpret_cast<const sockaddr_in6&>(local);
  const auto& wanted = reinterpret_cast<const sockaddr_in6&>(server);
  return mine.sin6_port == wanted.sin6_port &&
         (IN6_IS_ADDR_UNSPECIFIED(&wanted.sin6_addr) ||
          IN6_ARE_ADDR_EQUAL(&mine.sin6_addr, &wanted.sin6_addr));
}

bool IsListening(int descriptor) {
  int listening = 0;
  socklen_t size = sizeof(listening);
  return getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) == 0 &&
         listening != 0;
}

// Visits a duplicate of each of the server's sockets, and its number: by then the server may have
// closed that one, and the host reused it. Only system calls, so it is safe straight after fork.
template <typename Visit>
void ForEachSocket(const sockaddr_storage& server, Visit visit) {
  const int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  alignas(dirent64) std::array<char, 4096> buffer{};
  for (long size = 0; (size = syscall(SYS_getdents64, folder, buffer.data(), buffer.size())) > 0;) {
    for (long offset = 0; offset < size;) {
      unsigned short length = 0;
      std::memcpy(&length, &buffer[offset + offsetof(dirent64, d_reclen)], sizeof(length));
      const char* name = &buffer[offset + offsetof(dirent64, d_name)];
      offset += length;
      int descriptor = -1;
      std::from_chars(name, name + std::strlen(name), descriptor);
      if (descriptor < 0 || !IsBoundTo(descriptor, server)) continue;
      // The raw call: ThreadSanitizer takes any use of a descriptor being closed for a race.
      const int copy = static_cast<int>(syscall(SYS_fcntl, descriptor, F_DUPFD_CLOEXEC, 0));
      if (copy < 0) continue;
      if (IsBoundTo(copy, server)) visit(copy, descriptor);
      syscall(SYS_close, copy);
    }
  }
  close(folder);
}

void CloseInChild() {
  for (ServerSockets::Entry* entry = entries; entry != nullptr; entry = entry->next) {
    if (!entry->live.exchange(false)) continue;
    ForEachSocket(entry->address, [](int /*copy*/, int descriptor) { close(descriptor); });
  }
}

ServerSockets::Entry* TakeEntry() {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, CloseInChild);
  for (ServerSockets::Entry* entry = entries; entry != nullptr; entry = entry->next) {
    if (!entry->taken.exchange(true)) return entry;
  }
  auto* entry = new ServerSockets::Entry{.next = entries};
  while (!entries.compare_exchange_weak(entry->next, entry)) {
  }
  return entry;
}

void SetOption(int descriptor, int level, int option, int value) {
  setsockopt(descriptor, level, option, &value, sizeof(value));
}

}  // namespace

ListenAddress ProbeAddress(const ListenAddress& address) {
  const AddressList list = Resolve(address);
  // Where a name has both kinds, as localhost does, scrapers expect IPv4.
  const addrinfo* chosen = list.get();
  for (const addrinfo* each = chosen; each != nullptr && chosen->ai_family != AF_INET;
       each = each->ai_next) {
    if (each->ai_family == AF_INET) chosen = each;
  }
  const int probe = socket(chosen->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe >= 0) SetOption(probe, SOL_SOCKET, SO_REUSEADDR, 1);
  const int error = probe >= 0 && bind(probe, chosen->ai_addr, chosen->ai_addrlen) == 0 ? 0 : errno;
  if (probe >= 0) close(probe);
  if (error != 0) throw std::runtime_error(std::generic_category().message(error));
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(chosen->ai_addr, chosen->ai_addrlen, host.data(), host.size(), nullptr, 0,
              NI_NUMERICHOST);
  return {host.data(), address.port};
}

ServerSockets::ServerSockets(const ListenAddress& address) {
  const AddressList list = Resolve(address);
  entry_ = TakeEntry();
  std::memcpy(&entry_->address, list->ai_addr, list->ai_addrlen);
  entry_->live = true;
  ForEachSocket(entry_->address, [](int socket, int /*descriptor*/) {
    if (!IsListening(socket)) return;
    // The kernel keeps a client that has sent nothing for this long, so it ties up no thread.
    SetOption(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, 600);
    // Connections inherit this: one that takes no data for 5 s is dropped.
    SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, 5000);
  });
}

ServerSockets::~ServerSockets() {
  entry_->live = false;
  entry_->taken = false;
}

void ServerSockets::CutOffClients() const {
  // Shutting down the listening socket too keeps new clients out.
  ForEachSocket(entry_->address,
                [](int socket, int /*descriptor*/) { shutdown(socket, SHUT_RDWR); });
}

}  // namespace steptare::internal
