#include "trainer/ranks/socket_store.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <utility>

#include "base/process/descriptor.h"

namespace steptare {
namespace {

using Length = std::uint32_t;

void AppendSized(std::string_view bytes, std::string& out) {
  const auto length = static_cast<Length>(bytes.size());
  out.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(bytes);
}

// Takes one string off the front of `bytes`, if it is there in full.
bool TakeSized(std::string_view& bytes, std::string_view& taken) {
  Length length = 0;
  if (bytes.size() < sizeof(length)) return false;
  std::memcpy(&length, bytes.data(), sizeof(length));
  if (bytes.size() - sizeof(length) < length) return false;
  taken = bytes.substr(sizeof(length), length);
  bytes.remove_prefix(sizeof(length) + length);
  return true;
}

class SocketClient final : public Store {
 public:
  SocketClient(int descriptor, Duration timeout)
      : descriptor_(descriptor), timeout_(std::chrono::ceil<std::chrono::milliseconds>(timeout)) {}
  ~SocketClient() override {
    // A loader's forked workers hold the socket too, so closing would not end it.
    if (getpid() == owner_) shutdown(descriptor_.Number(), SHUT_RDWR);
  }

  void Set(const std::string& key, const std::string& value) override {
    Ask("set", std::array{key, value});
  }
  std::vector<std::string> Get(std::span<const std::string> keys) override {
    return Ask("get", keys);
  }

 private:
  std::vector<std::string> Ask(std::string_view verb, std::span<const std::string> arguments) {
    // What is left of a request that timed out comes first, and its answer is of no use now.
    if (unanswered_) Exchange();
    std::string request;
    AppendSized(verb, request);
    for (const std::string& argument : arguments) AppendSized(argument, request);
    AppendSized(request, outgoing_);
    unanswered_ = true;
    std::vector<std::string> answer = Exchange();
    if (answer.empty()) throw std::runtime_error("the store gave an empty answer");
    if (answer.front() == "not_ready") throw StoreNotReady(answer.back());
    if (answer.front() != "ok") throw std::runtime_error(answer.back());
    answer.erase(answer.begin());
    return answer;
  }

  std::vector<std::string> Exchange() {
    while (!outgoing_.empty()) {
      Await(POLLOUT);
      outgoing_.erase(0, Moved(send(descriptor_.Number(), outgoing_.data(), outgoing_.size(),
                                    MSG_NOSIGNAL | MSG_DONTWAIT)));
    }
    std::string_view message;
    std::string_view rest = incoming_;
    for (; !TakeSized(rest, message); rest = incoming_) {
      Await(POLLIN);
      std::array<char, 16384> chunk;
      incoming_.append(chunk.data(),
                       Moved(recv(descriptor_.Number(), chunk.data(), chunk.size(), MSG_DONTWAIT)));
    }
    std::vector<std::string> answer;
    for (std::string_view part; TakeSized(message, part);) answer.emplace_back(part);
    incoming_.erase(0, incoming_.size() - rest.size());
    unanswered_ = false;
    return answer;
  }

  void Await(short event) const {
    pollfd waiting{.fd = descriptor_.Number(), .events = event};
    if (waiting.fd >= 0 && poll(&waiting, 1, static_cast<int>(timeout_.count())) == 0) {
      throw std::runtime_error("the store does not answer");
    }
  }

  static std::size_t Moved(ssize_t result) {
    if (result > 0) return result;
    if (result < 0 && (errno == EINTR || errno == EAGAIN)) return 0;
    throw std::runtime_error("the connection to the store was closed");
  }

  internal::Descriptor descriptor_;
  std::chrono::milliseconds timeout_;
  pid_t owner_ = getpid();
  std::string outgoing_;
  std::string incoming_;
  bool unanswered_ = false;
};

}  // namespace

std::shared_ptr<Store> SocketStore(int descriptor, Duration timeout) {
  return std::make_shared<SocketClient>(descriptor, timeout);
}

}  // namespace steptare
