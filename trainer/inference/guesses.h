// The guesses that inference can make, and their marks in the account.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "account/account.h"

namespace steptare::internal {

struct Guess {
  std::string_view figure;
  std::string_view text;
  bool leaves_out_work = false;  // With the steps.
};

namespace guess {

inline constexpr Guess kNoSamples{"samples",
                                  "the size of some batches is unknown, so they are not counted"};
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
inline constexpr Guess kUnseenInput{
    "samples",
    "no model call was seen, and the guess is that each step reuses the one batch that was loaded"};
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
    "the script's own count of samples is lower than what Steptare had counted without it"};
inline constexpr Guess kNoUpdate{
    "steps", "no weight update was seen, and the guess is that each backward pass is a step"};
inline constexpr Guess kNeverUpdated{
    "steps", "there were backward passes but no weight update was seen, so no steps are counted"};
inline constexpr Guess kOtherThreads{
    "steps", "more threads train than Steptare can follow, so some are not counted", true};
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
    "much time passed just before or after evaluations, and the guess is that it is not training"};
inline constexpr Guess kUnclear{
    "runtime",
    "the model ran without gradients, and the guess is that this is training, such as a rollout"};
inline constexpr Guess kMistaken{
    "runtime", "some model calls without gradients seem miscounted, as training or as evaluation"};
inline constexpr Guess kBesideTraining{
    "runtime", "another thread trained meanwhile, and the guess is that this time is training"};

}  // namespace guess

// For the account's owner. The first guess about a figure is the one that is told.
class Doubts {
 public:
  explicit Doubts(Account& account) : account_(account) {}

  // That kind of work is given for each step, and so is in doubt whenever the steps are.
  void TieToSteps(WorkKind kind) { tied_.insert(Name(kind)); }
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
    bool leaves_out_work = false;
  };

  Account& account_;
  std::vector<Doubt> doubts_;
  std::set<std::string_view> tied_;
  bool changed_ = false;
};

}  // namespace steptare::internal
