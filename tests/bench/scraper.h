// Fetches /metrics from a port on loopback while it lives: by default some 300 times a second.
#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <string_view>
#include <thread>

namespace steptare::bench {

class Scraper {
 public:
  explicit Scraper(int port, std::chrono::milliseconds pause = std::chrono::milliseconds(2))
      : thread_([this, port, pause](const std::stop_token& stop) {
          while (!stop.stop_requested()) {
            scrapes += Scrape(port) ? 1 : 0;
            std::this_thread::sleep_for(pause);
          }
        }) {}

  std::atomic<int> scrapes = 0;

  static bool Scrape(int port) {
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    constexpr std::string_view kRequest = "GET /metrics HTTP/1.0\r\n\r\n";
    std::array<char, 65536> reply;
    bool answered = false;
    if (connect(client, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0 &&
        send(client, kRequest.data(), kRequest.size(), MSG_NOSIGNAL) > 0) {
      while (recv(client, reply.data(), reply.size(), 0) > 0) answered = true;
    }
    close(client);
    return answered;
  }

 private:
  std::jthread thread_;
};

}  // namespace steptare::bench
