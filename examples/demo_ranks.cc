#include "examples/demo_ranks.h"

#include <ATen/core/Tensor.h>

#include <cstdlib>
#include <cstring>
#include <span>

#include "examples/ranks/host_store.h"

namespace demo {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

struct Ranks::Link {
  c10::intrusive_ptr<c10d::TCPStore> store;
  // torchrun's store outlives a restart.
  std::string lead = "demo/" + Variable("TORCHELASTIC_RESTART_COUNT") + "/";

  std::string Key(std::int64_t exchange, int rank) const {
    return lead + std::to_string(exchange) + "/" + std::to_string(rank);
  }
};

Ranks::Ranks(std::pair<int, int> rank_and_size)
    : rank_(rank_and_size.first), size_(rank_and_size.second) {
  const std::string host = Variable("MASTER_ADDR");
  if (size_ == 1 || host.empty()) return;
  const long port = std::strtol(Variable("MASTER_PORT").c_str(), nullptr, 10);
  if (port < 1 || port > 65535) {
    throw std::invalid_argument("MASTER_PORT is '" + Variable("MASTER_PORT") +
                                "': give the port of the ranks' store, from 1 to 65535");
  }
  link_ = std::make_unique<Link>();
  if (rank_ == 0 && Variable("TORCHELASTIC_USE_AGENT_STORE") != "True") {
    link_->store = HostStore(host, static_cast<int>(port));
  } else {
    link_->store = c10::make_intrusive<c10d::TCPStore>(
        host,
        c10d::TCPStoreOptions{.port = static_cast<std::uint16_t>(port), .waitWorkers = false});
  }
}

Ranks::~Ranks() = default;

void Ranks::AverageGradients(const std::vector<at::Tensor>& parameters) {
  if (!in_step()) return;
  std::vector<std::span<float>> gradients;
  std::vector<std::uint8_t> own;
  for (const at::Tensor& parameter : parameters) {
    const auto& gradient =
        gradients.emplace_back(parameter.grad().data_ptr<float>(), parameter.numel());
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(gradient.data());
    own.insert(own.end(), bytes, bytes + gradient.size_bytes());
    std::ranges::fill(gradient, 0);
  }
  ++exchanges_;
  link_->store->set(link_->Key(exchanges_, rank_), own);
  // In the same order on every rank, so that all get the same bits.
  for (int rank = 0; rank < size_; ++rank) {
    const auto theirs = rank == rank_ ? own : link_->store->get(link_->Key(exchanges_, rank));
    if (theirs.size() != own.size()) throw std::runtime_error("the ranks' models differ");
    const std::uint8_t* next = theirs.data();
    for (const std::span<float> gradient : gradients) {
      for (float& sum : gradient) {
        float value = 0;
        std::memcpy(&value, next, sizeof(value));
        next += sizeof(value);
        sum += value / static_cast<float>(size_);
      }
    }
  }
  // A rank that has come this far has read the exchange before.
  link_->store->deleteKey(link_->Key(exchanges_ - 1, rank_));
}

}  // namespace demo
