// What the live merge costs rank 0 and the store, with simulated ranks over a real TCPStore. In
// each round every rank does 1,000 steps, evaluates and saves, and one of them compiles.
#include <malloc.h>

#include "metrics/metric_families.h"
#include "steptare/run.h"
#include "steptare/torch_store.h"
#include "tests/bench/ranks/store_server.h"
#include "tests/bench/targets.h"
#include "trainer/ranks/collector.h"
#include "trainer/ranks/rank_merge.h"

namespace steptare::bench {
namespace {

using namespace std::chrono_literals;

constexpr int kStepsPerRound = 1000;

class SimulatedJob {
 public:
  explicit SimulatedJob(int size)
      : run_({.name = "bench", .rank = 0, .world_size = size}),
        merge_(run_.snapshots(), TcpStore("127.0.0.1", server_.port()), {.key = "job"}),
        reports_(size) {
    for (int rank = 0; rank < size; ++rank) {
      reports_[rank].snapshot = {
          .identity = {.run = "bench", .rank = rank, .world_size = size, .replica = rank},
          .prefixes = {{.name = "none"}, {.name = "train"}, {.name = "eval"}}};
    }
  }

  // Returns the seconds that rank 0 took to read and merge all reports and publish the view.
  double Round() {
    ++rounds_;
    for (int rank = 1; rank < std::ssize(reports_); ++rank) {
      internal::Report& report = reports_[rank];
      const std::vector<TareEvent> events = Train(report.snapshot);
      report.Advance(Snapshot(report.snapshot), events);
      server_.Set(internal::RankKey("steptare/job/", rank), Encode(report));
      report.MarkSent();
    }
    server_.Keys();  // Setting does not wait for the store; this does.
    const std::vector<TareEvent> events = Train(reports_[0].snapshot);
    const auto start = std::chrono::steady_clock::now();
    merge_.Export(reports_[0].snapshot, events);
    return Seconds(std::chrono::steady_clock::now() - start);
  }

  void Rounds(int count) {
    for (int i = 0; i < count; ++i) Round();
  }

  double interval() const { return Seconds(merge_.options().interval); }
  double KeysPerRank() { return server_.Keys() / size(); }
  double BytesPerRank() { return server_.Bytes() / size(); }

  double WorldSeries() const {
    double count = 0;
    for (const MetricFamily& family : MetricFamilies(run_.Snapshot())) {
      if (family.name.starts_with("steptare_world_")) count += std::ssize(family.series);
    }
    return count;
  }

  double RateError() const {
    const double rate = Summary(run_.Snapshot().world->job)["train_samples_per_second"];
    return std::abs(rate / (320 * size()) - 1);
  }

 private:
  double size() const { return static_cast<double>(reports_.size()); }

  static void AddSteps(PrefixTotals& prefix, int count, Duration each) {
    prefix.steps += count;
    prefix.work[WorkKind::kSamples] += 32 * count;
    prefix.work[WorkKind::kTokens] += 65521 * count;
    prefix.time[Category::kStep] += count * each;
    prefix.step_sum += count * each;
    prefix.gross += count * each;
    prefix.step_buckets[std::ranges::lower_bound(kStepBounds, each) - kStepBounds.begin()] += count;
  }

  std::vector<TareEvent> Train(Snapshot& snapshot) const {
    PrefixTotals& train = snapshot.prefixes[1];
    std::vector<TareEvent> events;
    const auto tare = [&](std::int64_t step, std::optional<Category> category, Duration time) {
      events.push_back(
          {.prefix = "train", .step = train.steps + step, .category = category, .duration = time});
      train.gross += time;
      if (category) train.time[*category] += time;
    };
    const bool compiles = snapshot.identity.rank == rounds_ % snapshot.identity.world_size;
    if (compiles) tare(1, Category::kCompile, 7s);
    tare(500, std::nullopt, 1s);
    tare(900, Category::kCheckpoint, 3s);
    AddSteps(snapshot.prefixes[2], 10, 100ms);
    AddSteps(train, 1, compiles ? 100ms : 7100ms);
    AddSteps(train, kStepsPerRound - 1, 100ms);
    snapshot.wall = train.gross;
    return events;
  }

  StoreServer server_;
  Run run_;
  RankMerge merge_;
  std::vector<internal::Report> reports_;
  int rounds_ = 0;
};

double HeapMegabytes() {
  const auto heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd) / 1e6;
}

// The reports are at their full size after this many rounds.
constexpr int kWarmRounds = 20;

void MeasureGrowth(Targets& targets) {
  SimulatedJob small(128), large(1024);
  small.Rounds(kWarmRounds);
  large.Rounds(kWarmRounds);
  std::vector<double> of_small, of_large;
  for (int i = 0; i < 30; ++i) {
    of_small.push_back(small.Round());
    of_large.push_back(large.Round());
  }
  Targets::Show("one merge of 128 ranks, ms", Median(of_small) * 1e3);
  Targets::Show("one merge of 1,024 ranks, ms", Median(of_large) * 1e3);
  targets.AtMost("one merge of 1,024 ranks / the interval", Median(of_large) / large.interval(),
                 0.1);
  targets.AtMost("time per rank at 1,024 ranks / at 128", Median(of_large) / Median(of_small) / 8,
                 1.5);

  large.Rounds(100);
  const double heap = HeapMegabytes();
  targets.AtMost("bytes per rank in the store after 150,000 steps", large.BytesPerRank(), 1024);
  large.Rounds(150);
  targets.AtMost("bytes per rank in the store after 300,000 steps", large.BytesPerRank(), 1024);
  targets.AtMost("heap after 300,000 steps / after 150,000", HeapMegabytes() / heap, 1.05);
  targets.AtMost("keys per rank in the store", large.KeysPerRank(), 1);
  targets.AtMost("the job's series at 1,024 ranks / at 128",
                 large.WorldSeries() / small.WorldSeries(), 1);
  targets.AtMost("the job's series, with 3 prefixes", large.WorldSeries(), 82 + 18 * 3);
  targets.AtMost("error of the job's net rate", large.RateError(), 1e-12);
}

void MeasureLargest(Targets& targets) {
  SimulatedJob job(16'000);
  job.Rounds(kWarmRounds);
  const double seconds = Median({job.Round(), job.Round(), job.Round()});
  Targets::Show("one merge of 16,000 ranks, ms", seconds * 1e3);
  targets.AtMost("one merge of 16,000 ranks / the interval", seconds / job.interval(), 0.1);
  Targets::Show("heap of rank 0, the store and 16,000 simulated ranks, MB", HeapMegabytes());
}

}  // namespace
}  // namespace steptare::bench

int main() {
  steptare::bench::Targets targets;
  steptare::bench::MeasureGrowth(targets);
  steptare::bench::MeasureLargest(targets);
  return targets.ExitStatus();
}
