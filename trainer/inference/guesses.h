// The guesses that inference can make, and their marks in the account.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "account/account.h"

namespace steptare::internal {

struct Guess {
  std::string_view figure;
  std::string_view text;
};

namespace guess {

inline constexpr Guess kNoSamples{
    "samples", "the size of some batches could not be told, and they are left out"};
inline constexpr Guess kAxis{"samples",
                             "it is a guess which axis of the model's input holds the samples"};
inline constexpr Guess kSeveralInputs{
    "samples",
    "several inputs went into one backward, and the guess is that each is a batch of its own"};
inline constexpr Guess kModelsDiffer{
    "samples",
    "models got inputs of different sizes, and the guess is that the largest is the batch"};
inline constexpr Guess kBatchAgain{
    "samples",
    "a batch was trained on several times in a row, and the guess is that it counts once"};
inline constexpr Guess kUnusedLoader{
    "samples",
    "some of a loader's batches seem to reach no model, and the guess is that they do not count"};
inline constexpr Guess kSampling{
    "samples", "the model seems to generate text, and the guess is that each call is a batch"};
inline constexpr Guess kSampledTokens{
    "tokens",
    "the model seems to generate text, and the guess is that all tokens of each call count"};
inline constexpr Guess kIntegers{"tokens",
                                 "it is a guess that the model's integer input is tokens"};
inline constexpr Guess kMoreThanStated{
    "samples",
    "more samples were counted before the script gave its own number than it gave in all"};
inline constexpr Guess kNoUpdate{
    "steps", "no update could be seen, and the guess is that each backward is a step"};
inline constexpr Guess kNeverUpdated{
    "steps", "there were backward passes and no update could be seen, so the steps are left out"};
inline constexpr Guess kTurns{"steps",
                              "the optimisers update in no fixed order, and the guess is that a "
                              "step ends when one comes again"};
inline constexpr Guess kOddStep{
    "steps",
    "a step had far more backward passes than the others, and the guess is that all were training"};
inline constexpr Guess kPauses{"runtime",
                               "some steps hold a long pause, or model calls that were not trained "
                               "on, and the guess is that these are training"};
inline constexpr Guess kBesideEvaluation{
    "runtime",
    "much time passed just before or after evaluations, and the guess is that it is no training"};
inline constexpr Guess kEvaluationInSteps{
    "runtime",
    "the model runs in eval mode in most steps, and the guess is that this is no part of training"};
inline constexpr Guess kNoMode{"runtime",
                               "a function was given the model's state and changed none of it, and "
                               "the guess is that it evaluates"};

}  // namespace guess

// For the account's owner. The first guess about a figure is the one that is told.
class Doubts {
 public:
  explicit Doubts(Account& account) : account_(account) {}

  // A guess about time matters only while it moves its figure.
  void Set(int prefix, const Guess& guess, bool matters = true);
  // Brings the account up to date. Work that the program has stated is in no doubt.
  void Publish();

 private:
  struct Doubt {
    int prefix = 0;
    std::string figure;
    std::string text;
    bool settled = false;
  };

  Account& account_;
  std::vector<Doubt> doubts_;
  bool changed_ = false;
};

}  // namespace steptare::internal
