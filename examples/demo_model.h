// The demo's model and data: a small LSTM that predicts the next byte of a text.
#pragma once

#include <torch/csrc/jit/api/module.h>
#include <torch/data.h>
#include <torch/optim/adam.h>

#include <cmath>
#include <random>
#include <string_view>
#include <vector>

namespace demo {

constexpr std::int64_t kWidth = 128;
constexpr std::int64_t kBatchSize = 16;
// TorchScript unrolls loops by 8, and compiles the remainder when a length first has one.
constexpr std::int64_t kShortWindow = 32;
constexpr std::int64_t kLongWindow = 44;
constexpr std::int64_t kStepsPerEval = 100;

inline torch::jit::Module MakeModel() {
  torch::manual_seed(1);
  torch::jit::Module model("ByteLstm");
  const auto add = [&](const char* name, std::int64_t rows, std::int64_t columns, double scale) {
    model.register_parameter(name, (torch::randn({rows, columns}) * scale).requires_grad_(), false);
  };
  add("embedding", 256, 4 * kWidth, 0.5);
  add("recurrent", kWidth, 4 * kWidth, 1 / std::sqrt(kWidth));
  add("output", kWidth, 256, 1 / std::sqrt(kWidth));
  model.define(R"(
def forward(self, text: Tensor) -> Tensor:
    inputs = torch.embedding(self.embedding, text).unbind(1)
    h = torch.zeros([text.size(0), self.recurrent.size(0)])
    c = torch.zeros_like(h)
    states = []
    for t in range(len(inputs)):
        i, f, g, o = (inputs[t] + h.mm(self.recurrent)).chunk(4, 1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(c)
        states.append(h)
    return torch.stack(states, 1).matmul(self.output)
)");
  return model;
}

inline std::vector<torch::Tensor> Parameters(const torch::jit::Module& model) {
  std::vector<torch::Tensor> parameters;
  for (const torch::Tensor& parameter : model.parameters()) parameters.push_back(parameter);
  return parameters;
}

inline torch::Tensor Loss(torch::jit::Module& model, const torch::data::Example<>& batch) {
  const torch::Tensor logits = model.forward({batch.data}).toTensor();
  return torch::cross_entropy_loss(logits.flatten(0, 1), batch.target.flatten());
}

// Windows of a text, at places that look random and depend only on their number.
class Windows : public torch::data::Dataset<Windows> {
 public:
  Windows(std::string_view text, std::int64_t length, std::int64_t first, std::int64_t end)
      : text_(text), length_(length), first_(first), end_(end) {}

  torch::data::Example<> get(std::size_t index) override {
    const std::size_t start = std::mt19937_64(first_ + index)() % (text_.size() - length_);
    const std::string_view window = text_.substr(start, length_ + 1);
    const torch::Tensor bytes =
        torch::tensor(std::vector<std::uint8_t>(window.begin(), window.end()), torch::kLong);
    return {bytes.slice(0, 0, -1), bytes.slice(0, 1)};
  }
  std::optional<std::size_t> size() const override { return end_ - first_; }

 private:
  std::string_view text_;
  std::int64_t length_;
  std::int64_t first_;
  std::int64_t end_;
};

// A data loader for the batches from number `first` up to `end`.
inline auto Batches(std::string_view text, std::int64_t window, std::int64_t first,
                    std::int64_t end) {
  return torch::data::make_data_loader<torch::data::samplers::SequentialSampler>(
      Windows(text, window, first * kBatchSize, end * kBatchSize)
          .map(torch::data::transforms::Stack<>()),
      kBatchSize);
}

}  // namespace demo
