// What a loop reports as done. Plain values.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <string_view>

namespace steptare {

// A quantity of work. It takes any arithmetic type, so that `.samples = batch.size()` needs no
// cast. Whole numbers add up exactly as far as 2^53.
struct Amount {
  constexpr Amount() = default;
  template <typename T>
    requires std::integral<T> || std::floating_point<T>
  constexpr Amount(T amount) : value(static_cast<double>(amount)) {}

  double value = 0;
};

enum class WorkKind { kSamples, kTokens, kPaddedTokens, kLossTokens, kFlops };

struct Work {
  Amount samples;
  Amount tokens;         // Real ones.
  Amount padded_tokens;  // All positions.
  Amount loss_tokens;    // Those that the loss is taken over.
  Amount flops;

  Amount& operator[](WorkKind kind) {
    return *std::array{&samples, &tokens, &padded_tokens, &loss_tokens,
                       &flops}[static_cast<std::size_t>(kind)];
  }
};

inline constexpr std::array kWorkKinds = {WorkKind::kSamples, WorkKind::kTokens,
                                          WorkKind::kPaddedTokens, WorkKind::kLossTokens,
                                          WorkKind::kFlops};

constexpr std::string_view Name(WorkKind kind) {
  constexpr std::array kNames = {"samples", "tokens", "padded_tokens", "loss_tokens", "flops"};
  return kNames[static_cast<std::size_t>(kind)];
}

}  // namespace steptare
