// The endpoint on loopback, with well-behaved clients and others.
#include <arpa/inet.h>
#include <prometheus/exposer.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <random>
#include <thread>

#include "metrics/server/listen_address.h"
#include "steptare/prometheus_adapter.h"
#include "steptare/prometheus_server.h"
#include "tests/support/manual_run.h"

namespace steptare {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr std::string_view kRequest = "GET /metrics HTTP/1.0\r\n";

int PortOf(const PrometheusServer& server) {
  return internal::ParseListenAddress(server.address()).port;
}

class Client {
 public:
  explicit Client(int port, int receive_buffer = 0) {
    if (receive_buffer > 0)
      setsockopt(socket_, SOL_SOCKET, SO_RCVBUF, &receive_buffer, sizeof(int));
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    connected = connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
  }
  ~Client() { close(socket_); }

  void Send(std::string_view text) const { send(socket_, text.data(), text.size(), MSG_NOSIGNAL); }
  std::string Receive(std::size_t at_most = std::string::npos) const {
    std::string reply;
    std::array<char, 4096> block{};
    for (ssize_t size = 0;
         reply.size() < at_most && (size = recv(socket_, block.data(), block.size(), 0)) > 0;) {
      reply.append(block.data(), size);
    }
    return reply;
  }
  bool IsOpen() const {
    char byte = 0;
    return recv(socket_, &byte, 1, MSG_DONTWAIT | MSG_PEEK) < 0 && errno == EAGAIN;
  }

  bool connected = false;

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

std::string Scrape(int port, const std::string& headers = "") {
  const Client client(port);
  client.Send(std::string(kRequest) + headers + "\r\n");
  return client.Receive();
}

class Server : public test::ManualRun, public testing::Test {};

TEST_F(Server, ABarePortServesTheRunOnLoopback) {
  const PrometheusServer server(run.snapshots(), "0");
  EXPECT_THAT(server.address(), StartsWith("127.0.0.1:"));
  for ([[maybe_unused]] const int i : run.Loop("train", Fetches(2, 0.5))) run.Add({.samples = 4});
  run.Finish();
  EXPECT_THAT(Scrape(PortOf(server)), HasSubstr(run.MetricsText()));
  EXPECT_THAT(run.MetricsText(), HasSubstr("prefix=\"train\",basis=\"net\"} 8\n"));
}

TEST_F(Server, AMalformedAddressThrowsWithItsCause) {
  for (const auto& [address, cause] :
       std::vector<std::pair<std::string, std::string>>{{"", "HOST:PORT"},
                                                        {"localhost", "HOST:PORT"},
                                                        {"localhost:-1", "HOST:PORT"},
                                                        {"http://localhost", "HOST:PORT"},
                                                        {"99999", "65535"},
                                                        {"0s", "TLS"},
                                                        {"https://localhost:0", "TLS"},
                                                        {"::1:0", "brackets"},
                                                        {"[x]:0", "brackets"},
                                                        {"0:0", "the host"},
                                                        {"0x0:0", "the host"},
                                                        {"127.0.0.1:0,127.0.0.1:0", "the host"}}) {
    EXPECT_THAT([&] { PrometheusServer server(run.snapshots(), address); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(cause)))
        << address;
  }
}

TEST(ListenAddress, MutatedAddressesAreRefusedOrReadBackTheSame) {
  using namespace std::string_view_literals;
  constexpr std::string_view kAlphabet = "0123456789:.[]sx,/+- \0\xff"sv;
  std::mt19937 random(1);
  int accepted = 0;
  for (int i = 0; i < 20'000; ++i) {
    std::string text = std::array{"127.0.0.1:9464", "[::1]:80", "localhost:0", "80"}[random() % 4];
    for (auto edits = random() % 4; edits > 0; --edits) {
      text.replace(random() % (text.size() + 1), random() % 2, random() % 3,
                   kAlphabet[random() % kAlphabet.size()]);
    }
    std::string canonical;
    try {
      canonical = internal::ParseListenAddress(text).Text();
    } catch (const std::invalid_argument& error) {
      ASSERT_THAT(error.what(), StartsWith("cannot serve on"));
      continue;
    }
    ++accepted;
    ASSERT_EQ(internal::ParseListenAddress(canonical).Text(), canonical);
    ASSERT_EQ(canonical.find_first_of(", +\0"sv), std::string::npos) << text;
  }
  EXPECT_GT(accepted, 5000);
}

TEST_F(Server, APortInUseIsLoggedWithItsCauseAndCounted) {
  const PrometheusServer first(run.snapshots(), "localhost:0");
  const PrometheusServer second(run.snapshots(), first.address());
  EXPECT_FALSE(second.serving());
  EXPECT_THAT(log.lines(), ElementsAre(HasSubstr("Address already in use")));
  EXPECT_THAT(Scrape(PortOf(first)), HasSubstr("kind=\"serve\"} 1\n"));
}

TEST_F(Server, BasicAuthAdmitsOnlyTheRightPassword) {
  const PrometheusServer server(run.snapshots(), "0", {.auth = BasicAuth{"me", "secret"}});
  const auto with = [&](const std::string& base64) {
    return Scrape(PortOf(server), "Authorization: Basic " + base64 + "\r\n");
  };
  EXPECT_THAT(with("bWU6c2VjcmV0"), HasSubstr("steptare_finished"));
  EXPECT_THAT(with("bWU6c2VjcmU="), HasSubstr(" 401 "));
  EXPECT_THAT(with("!!"), HasSubstr(" 401 "));
  EXPECT_THAT(Scrape(PortOf(server)), HasSubstr(" 401 "));
  EXPECT_THROW(PrometheusServer(run.snapshots(), "0", {.auth = BasicAuth{"me", ""}}),
               std::invalid_argument);
}

TEST_F(Server, SilentClientsTieUpNoThread) {
  const PrometheusServer server(run.snapshots(), "0");
  std::list<Client> silent;
  for (int i = 0; i < 40; ++i) silent.emplace_back(PortOf(server));
  EXPECT_THAT(Scrape(PortOf(server)), HasSubstr("200 OK"));
  // Had they held threads, the scrape would have waited until some were timed out.
  EXPECT_TRUE(std::ranges::all_of(silent, &Client::IsOpen));
}

TEST_F(Server, RubbishAndUnfinishedRequestsHarmNoScrape) {
  const PrometheusServer server(run.snapshots(), "0");
  std::list<Client> clients;
  for (const std::string& request :
       {std::string("GET /metr"), std::string("\x16\x03\x01\xff\r\n\r\n"),
        std::string(100'000, 'A')}) {
    clients.emplace_back(PortOf(server)).Send(request);
  }
  EXPECT_THAT(Scrape(PortOf(server)), HasSubstr("200 OK"));
}

TEST_F(Server, TheEndCutsOffAClientThatHasStoppedReading) {
  for (int i = 0; i < 62; ++i) run.Phase(std::string(120, 'p') + std::to_string(i)).Close();
  auto server = std::make_unique<PrometheusServer>(run.snapshots(), "0");
  const int port = PortOf(*server);
  const Client slow(port, /*receive_buffer=*/1);
  slow.Send(std::string(kRequest) + "\r\n");
  EXPECT_THAT(slow.Receive(1), HasSubstr("200 OK"));
  server.reset();
  EXPECT_FALSE(Client(port).connected);
  EXPECT_TRUE(PrometheusServer(run.snapshots(), std::to_string(port)).serving());
}

TEST_F(Server, TheAdapterJoinsAHostsExposer) {
  prometheus::Exposer exposer("127.0.0.1:0");
  const auto metrics = MakeCollectable(run.snapshots());
  exposer.RegisterCollectable(metrics);
  EXPECT_THAT(Scrape(exposer.GetListeningPorts()[0]), HasSubstr("steptare_finished"));
}

TEST(Servers, OneOutlivesItsRunAndServesTheFinalFigures) {
  auto run = std::make_unique<steptare::Run>();
  const PrometheusServer server(run->snapshots(), "0");
  run.reset();
  EXPECT_THAT(Scrape(PortOf(server)), HasSubstr("steptare_finished{run=\"run\",rank=\"0\"} 1\n"));
}

// The sanitizers' allocators are not safe to use after forking a process with busy threads.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
TEST(Servers, ChildrenForkedDuringScrapesExitAndKeepNoPort) {
  auto run = std::make_unique<steptare::Run>();
  auto server = std::make_unique<PrometheusServer>(run->snapshots(), "0");
  const int port = PortOf(*server);
  const Scope phase = run->Phase("train");
  run->Add({.samples = 5});
  std::array<int, 2> started{};
  std::array<int, 2> leave{};
  ASSERT_EQ(pipe(started.data()) + pipe(leave.data()), 0);
  std::vector<pid_t> children;
  char byte = 0;
  {
    const std::jthread scraper([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) Scrape(port);
    });
    for (int i = 0; i < 4; ++i) {
      Scrape(port);
      children.push_back(fork());
      if (children.back() != 0) continue;
      close(leave[1]);
      run->Add({.samples = 100});
      const bool reads = run->Summary()["train_samples"] == 105;
      const bool waited = write(started[1], &byte, 1) == 1 && read(leave[0], &byte, 1) == 0;
      server.reset();
      run.reset();
      std::exit(reads && waited ? 0 : 1);
    }
  }
  for (std::size_t i = 0; i < children.size(); ++i) ASSERT_EQ(read(started[0], &byte, 1), 1);
  EXPECT_THAT(Scrape(port),
              HasSubstr("steptare_samples_total{run=\"run\",rank=\"0\",prefix=\"train\"} 5\n"));
  server.reset();
  EXPECT_TRUE(PrometheusServer(run->snapshots(), std::to_string(port)).serving());
  close(leave[1]);
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}
#endif

}  // namespace
}  // namespace steptare
