// Random programs, run on the account and on a naive model that keeps every tick of the clock.
#include <algorithm>
#include <random>
#include <set>
#include <thread>

#include "tests/support/manual_run.h"

namespace steptare {
namespace {

constexpr Duration kTick = std::chrono::seconds(1);
constexpr int kPendingTicks = 10;

struct Tick {
  std::string prefix;
  Category category;
  std::set<std::string> open;
  bool booked = false;
  bool reported = false;  // Some span has covered it.
  std::string part;
};

struct ModelStep {
  std::size_t begin = 0;
  std::size_t end = 0;
  double samples = 0;
  bool compiled = false;
};

struct ModelPrefix {
  std::vector<ModelStep> steps;
  ModelStep next;
  bool in_step = false;
  bool after_step_by_hand = false;
  bool has_last_step = false;
  double loose_samples = 0;
  std::int64_t compiles = 0;
};

class Program : public test::ManualRun {
 public:
  explicit Program(unsigned seed) : random_(seed), with_parts_(seed % 2 == 0) {}

  void RunAndCheck() {
    run.SetGlobalStep(0);  // Makes this thread the owner.
    for (int i = 0; i < 4; ++i) Block(0);
    spans_.clear();
    parts_.clear();
    Settle();
    const steptare::Snapshot end = run.Finish().snapshot();
    EXPECT_EQ(end.pending, Duration::zero());
    Check(end);
    for (const PrefixTotals& prefix : end.prefixes) {
      Duration tare{};
      std::int64_t compiles = 0;
      for (const TareEvent& event : recorder->events) {
        if (event.prefix != prefix.name) continue;
        tare += event.duration;
        compiles += event.category == Category::kCompile && !event.continued ? 1 : 0;
      }
      EXPECT_EQ(tare, prefix.gross - prefix.Net()) << prefix.name;
      EXPECT_EQ(compiles, prefix.Compiles());
    }
  }

 private:
  int Below(int limit) { return static_cast<int>(random_() % limit); }
  ModelPrefix& Here() { return prefixes_[phases_.back()]; }

  void Book(std::size_t before) {
    for (std::size_t i = 0; i < before; ++i) ticks_[i].booked |= ticks_[i].prefix == phases_.back();
  }
  void Settle() {
    if (!Here().in_step) Book(ticks_.size());
  }
  void Expire() {
    if (!Here().in_step && ticks_.size() > kPendingTicks) Book(ticks_.size() - kPendingTicks);
  }

  // Parts open and close anywhere, also across steps and phases and out of order.
  void TogglePart() {
    if (parts_.size() > 5 || (!parts_.empty() && Below(2) == 0)) {
      parts_.erase(parts_.begin() + (Below(4) == 0 ? 0 : std::ssize(parts_) - 1));
    } else if (++parts_since_empty_ < 12) {
      const std::string name = std::array{"forward", "rollout", "update", "rest"}[Below(4)];
      parts_.emplace_back(name, run.Part(name));
    }
    if (parts_.empty()) parts_since_empty_ = 0;
  }

  void Time() {
    if (with_parts_ && Below(3) == 0) TogglePart();
    for (int n = Below(8) == 0 ? 14 : Below(4); n > 0; --n) {
      const Category category = spans_.empty() ? categories_.back() : Category::kCompile;
      ticks_.push_back({phases_.back(),
                        category,
                        {phases_.begin(), phases_.end()},
                        IsTare(category),
                        !spans_.empty(),
                        parts_.empty() ? "rest" : parts_.back().first});
      clock->Advance(kTick);
    }
  }

  void Work() {
    const int samples = 1 + Below(9);
    run.Add({.samples = samples});
    Settle();
    ModelPrefix& here = Here();
    (here.in_step         ? here.next.samples
     : here.has_last_step ? here.steps.back().samples
                          : here.loose_samples) += samples;
  }

  void ToggleSpan() {
    if (!spans_.empty() && Below(3) != 0) {
      spans_.erase(spans_.begin() + Below(static_cast<int>(spans_.size())));
      return;
    }
    if (spans_.empty()) ++Here().compiles;
    if (Below(2) == 0) {
      spans_.push_back(run.Compiling());
    } else {
      std::thread([&] { spans_.push_back(run.Compiling()); }).join();
    }
    // A compile of no length would make a step unsteady and leave no tick to show it.
    for (const std::size_t before = ticks_.size(); ticks_.size() == before;) Time();
  }

  void ReportAfterTheFact() {
    const int size = static_cast<int>(ticks_.size());
    const int end = std::max(0, size - Below(3));
    const int start = std::max(0, end - Below(13));
    run.compiles().Report("late", start * kTick, end * kTick);
    Expire();
    bool counted = std::any_of(ticks_.begin() + start, ticks_.begin() + end,
                               [](auto& t) { return t.reported; });
    for (int i = start; i < end; ++i) {
      Tick& tick = ticks_[i];
      if (std::exchange(tick.reported, true)) continue;
      ModelPrefix& prefix = prefixes_[tick.prefix];
      if (tick.booked) {
        ++late_;
        const bool in_next = prefix.after_step_by_hand && i >= static_cast<int>(prefix.next.begin);
        prefix.next.compiled |= in_next && !IsTare(tick.category);
        continue;
      }
      tick.category = Category::kCompile;
      tick.booked = true;
      if (!std::exchange(counted, true)) ++prefix.compiles;
    }
  }

  void Read() {
    steptare::Snapshot snapshot;
    if (Below(3) == 0) {
      snapshot = run.Snapshot();
      Settle();
    } else {
      std::thread([&] { snapshot = run.Snapshot(); }).join();
      Expire();
    }
    Check(snapshot);
  }

  void Enter(const std::string& prefix, Category category) {
    Settle();
    if (std::ranges::count(phases_.begin() + 1, phases_.end(), prefix) == 0 && prefix != "none") {
      prefixes_[prefix].after_step_by_hand = prefixes_[prefix].has_last_step = false;
    }
    phases_.push_back(prefix);
    categories_.push_back(category);
  }
  void Leave() {
    Settle();
    phases_.pop_back();
    categories_.pop_back();
  }

  void EndStep(bool counted, std::size_t end) {
    ModelPrefix& here = Here();
    Book(ticks_.size());
    here.next.end = end;
    if (counted) here.steps.push_back(here.next);
    here.has_last_step |= counted;
    here.next = {.begin = ticks_.size()};
  }

  void StepByHand(int depth) {
    Scope step = run.Step();
    const bool counts = !Here().in_step;
    Enter(phases_.back(), Category::kStep);
    if (counts && !Here().after_step_by_hand) Here().next = {.begin = ticks_.size()};
    Here().in_step = true;
    Block(depth);
    const bool early = Below(5) == 0;
    early ? step.Abandon() : step.Close();
    if (counts) {
      EndStep(!early || Here().next.samples > 0, ticks_.size());
      Here().in_step = false;
      Here().after_step_by_hand = true;
    }
    Leave();
  }

  void Loop(const std::string& prefix, int depth) {
    const int group = 1 + Below(3);
    LoopScope loop = run.OpenLoop(prefix, {.batches_per_step = group});
    Enter(prefix, Category::kDataWait);
    Time();
    loop.BeginFetching();
    const bool counts = !Here().in_step;
    if (counts) {
      Settle();
      Here().next = {.begin = ticks_.size()};
      Here().in_step = true;
      Here().after_step_by_hand = false;
    }
    int batches = 0;
    std::size_t last_body_end = 0;
    bool broke = false;
    const bool plain = Below(3) == 0;  // Bodies of time and work alone take the hot path.
    for (int n = Below(plain ? 12 : 5); n > 0 && !broke; --n) {
      Time();
      loop.BeginBody();
      Settle();
      categories_.back() = Category::kStep;
      if (plain) {
        Time();
        Work();
        if (Below(6) == 0) Below(2) == 0 ? Read() : ReportAfterTheFact();
      } else {
        Block(depth);
      }
      broke = Below(8) == 0;
      if (broke) continue;
      loop.EndBody();
      categories_.back() = Category::kDataWait;
      last_body_end = ticks_.size();
      if (counts && ++batches == group) {
        EndStep(true, last_body_end);
        batches = 0;
      }
    }
    if (!broke) {
      Time();
      if (Below(3) == 0) ReportAfterTheFact();
    }
    loop.Close();
    if (counts) {
      EndStep(broke ? Here().next.samples > 0 : batches > 0, broke ? ticks_.size() : last_body_end);
      Here().in_step = false;
    }
    Leave();
  }

  void Block(int depth) {
    for (int n = 1 + Below(5); n > 0; --n) {
      const std::string prefix = std::array{"train", "eval", "predict"}[Below(3)];
      const int choice = Below(depth < 3 ? 11 : 7);
      if (choice < 3) Time();
      if (choice == 3) Work();
      if (choice == 4 && (!spans_.empty() || Below(3) == 0)) ToggleSpan();
      if (choice == 5) ReportAfterTheFact();
      if (choice == 6) Read();
      if (choice == 7) StepByHand(depth + 1);
      if (choice == 8) Loop(prefix, depth + 1);
      if (choice == 9) {
        const Scope phase = run.Phase(prefix);
        Enter(prefix, prefix == phases_.back() ? categories_.back() : Category::kOther);
        Block(depth + 1);
        Leave();
      }
      if (choice == 10) {
        const Category category = std::array{Category::kDataWait, Category::kCheckpoint,
                                             Category::kPrepare, Category::kOther}[Below(4)];
        const Scope scope = run.Time(category);
        Enter(phases_.back(), category);
        Block(depth + 1);
        Leave();
      }
    }
  }

  PrefixTotals Expected(const std::string& name) {
    PrefixTotals totals;
    for (const Tick& tick : ticks_) {
      if (tick.booked && tick.prefix == name) totals.time[tick.category] += kTick;
      if (tick.booked && tick.prefix == name && tick.category == Category::kStep &&
          tick.part != "rest")
        totals.parts[tick.part] += kTick;
      if (name == "none" ? tick.booked && tick.prefix == name : tick.open.contains(name))
        totals.gross += kTick;
    }
    const ModelPrefix& prefix = prefixes_[name];
    totals.work[WorkKind::kSamples] = prefix.loose_samples;
    for (const ModelStep& step : prefix.steps) {
      Duration net{};
      bool steady = !step.compiled;
      for (std::size_t i = step.begin; i < step.end; ++i) {
        if (ticks_[i].prefix != name) continue;
        steady = steady && ticks_[i].category != Category::kCompile;
        if (!IsTare(ticks_[i].category)) net += kTick;
      }
      ++totals.steps;
      totals.step_sum += net;
      ++totals.step_buckets[std::ranges::count_if(kStepBounds,
                                                  [&](Duration bound) { return bound < net; })];
      totals.work[WorkKind::kSamples] += step.samples;
      if (!steady) continue;
      ++totals.steady_steps;
      totals.steady += net;
      totals.steady_work[WorkKind::kSamples] += step.samples;
    }
    return totals;
  }

  void Check(const steptare::Snapshot& snapshot) {
    EXPECT_NO_THROW(snapshot - previous_) << "a counter went down";
    previous_ = snapshot;
    EXPECT_EQ(snapshot.wall, ticks_.size() * kTick);
    EXPECT_EQ(snapshot.pending, std::ranges::count(ticks_, false, &Tick::booked) * kTick);
    EXPECT_EQ(snapshot.late_compile, late_ * kTick);
    for (const PrefixTotals& got : snapshot.prefixes) {
      SCOPED_TRACE(got.name);
      const PrefixTotals want = Expected(got.name);
      EXPECT_EQ(got.time, want.time);
      EXPECT_EQ(got.parts, want.parts);
      Duration in_parts{};
      for (const auto& [part, time] : got.Parts()) in_parts += time;
      EXPECT_EQ(in_parts, want.parts.empty() ? Duration{} : want.time[Category::kStep]);
      // Gross time is the stopwatch, less at most what is pending.
      EXPECT_LE(got.gross, want.gross);
      EXPECT_GE(got.gross, want.gross - snapshot.pending);
      EXPECT_GE(got.Nested(), Duration::zero());
      EXPECT_EQ(got.steps, want.steps);
      EXPECT_EQ(got.step_sum, want.step_sum);
      EXPECT_EQ(got.step_buckets, want.step_buckets);
      EXPECT_EQ(got.steady_steps, want.steady_steps);
      EXPECT_EQ(got.steady, want.steady);
      EXPECT_EQ(got.work, want.work);
      EXPECT_EQ(got.steady_work, want.steady_work);
      EXPECT_EQ(got.Compiles(), prefixes_[got.name].compiles);
    }
  }

  std::mt19937 random_;
  bool with_parts_;
  std::vector<std::pair<std::string, PartScope>> parts_;
  int parts_since_empty_ = 0;
  std::vector<Tick> ticks_;
  std::map<std::string, ModelPrefix> prefixes_;
  std::vector<std::string> phases_ = {"none"};
  std::vector<Category> categories_ = {Category::kOther};
  std::vector<CompileSpan> spans_;
  std::int64_t late_ = 0;
  steptare::Snapshot previous_ = run.Snapshot();
};

TEST(Model, RandomProgramsAgreeWithATickByTickAccount) {
  for (unsigned seed = 1; seed <= 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Program(seed).RunAndCheck();
  }
}

}  // namespace
}  // namespace steptare
