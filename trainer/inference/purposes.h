// What calls without gradients are for: feeding the next updates, or nothing that training needs.
// It learns that for each place in the program that makes such calls, and books nothing itself.
// docs/rules.md has the rules.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <unordered_set>
#include <vector>

#include "trainer/inference/observed.h"

namespace steptare::internal {

// Fewer calls in a row are a look at the model, and more may be a rollout.
inline constexpr std::int64_t kRollout = 3;

// The time of the last two is training's.
enum class Purpose { kEvaluates, kOpen, kUnclear, kFeeds };

class Purposes {
 public:
  // The backward that follows the calls.
  struct Sequel {
    std::int64_t steps = 0;  // Before it.
    double rows = 0;
    std::int64_t input = 0;
    bool from_loader = false;     // One that was there before the calls.
    std::optional<Time> fetched;  // When that gave the batch.
    // The place whose calls had a loader's latest batch, where the backward has none.
    std::optional<std::int64_t> took_batch;
  };
  struct Verdict {
    bool any_feeds = false;
    Time mistaken = 0;  // Booked against the purpose that has now shown.
  };

  Purpose Of(const ModelCall& call, std::int64_t steps);
  Purpose Known(std::int64_t site) const;
  // Whether its place made a call in the last step too, which was left in that step.
  bool StaysInStep(const ModelCall& call, std::int64_t steps) const;
  void See(const ModelCall& call, std::int64_t steps, bool held);
  void End(std::int64_t site, Time at);
  void SeeTrained(const ModelCall& call);
  // The most calls that a place has made since the last backward.
  std::int64_t MostCalls() const;
  bool Generates() const;
  bool IsIdle() const { return listed_.empty(); }

  Verdict Judge(const Sequel& sequel);
  // The calls since then had a batch that no backward followed.
  void DropSince(Time since);
  // No backward will tell any more of the calls so far.
  void Forget();
  void Forget(std::int64_t site);

 private:
  // The calls of one place between two backward passes.
  struct Stretch {
    std::int64_t calls = 0;
    std::uint64_t digest = 0;  // Of their inputs; zero if one is unknown.
    std::uint64_t first_input = 0;
    std::int64_t last_input = 0;
    bool varies = false;
    bool was_trained_on = false;
    Time began = 0;
    Time latest = 0;
    // A place that is called now and then between another's calls serves that one.
    std::int64_t leader = 0;
    std::int64_t leaders_call = 0;
    std::int64_t run = 0;
    std::int64_t longest_run = 0;
  };
  struct Site {
    std::int64_t place = 0;
    Purpose purpose = Purpose::kOpen;
    bool by_habit = false;  // The purpose rests only on its being called before each step.
    bool is_held = false;
    bool is_listed = false;
    unsigned traits = 0;
    double rows = 0;
    double length = 0;  // In tokens.
    bool generates = false;
    std::int64_t first_step = 0;
    std::int64_t last_step = -2;
    std::int64_t steps_in_a_row = 0;
    std::int64_t steps_between = 0;
    Stretch now;
    Stretch before;
    // Its inputs' rows while its purpose is in question, and how many were then trained on.
    std::unordered_set<std::uint64_t> prints;
    std::size_t row_bytes = 0;
    double matches = 0;
    Time as_evaluation = 0;  // Booked so in its latest steps in a row.
    Time as_training = 0;    // Left in steps while its purpose was open.
  };

  void KeepRows(Site& site, const ModelCall& call);
  static Purpose Decide(Site& site, const Sequel& sequel, bool beside_feeding);
  static Purpose DecideByRhythm(Site& site, const Sequel& sequel, bool beside_feeding);
  std::uint64_t& SlotOf(std::uint64_t input) { return trained_[input / 2 % trained_.size()]; }

  std::map<std::int64_t, Site> sites_;
  // Those of `sites_` that were called since the last backward, or are still in question.
  std::vector<std::reference_wrapper<Site>> listed_;
  std::int64_t leader_ = 0;
  std::int64_t leaders_calls_ = 0;
  std::array<std::uint64_t, 1024> trained_{};  // The first row of some recent batches.
};

}  // namespace steptare::internal
