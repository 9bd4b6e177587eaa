// The one table of each metric's name, type, help and value.
#include "steptare/metric_families.h"

#include <algorithm>
#include <numeric>

#include "metrics/export/family_builder.h"
#include "steptare/version.h"
#include "steptare/world_view.h"

namespace steptare {
namespace {

using internal::FamilyBuilder;

void AddPrefixMetrics(const Snapshot& snapshot, FamilyBuilder& out) {
  const auto counter = [&](std::string_view name, std::string_view help, const auto& value) {
    out.Counter(name, help);
    for (const PrefixTotals& prefix : snapshot.prefixes) {
      out.Add(static_cast<double>(value(prefix)), {{"prefix", prefix.name}});
    }
  };
  const auto work = [&](WorkKind kind, std::string_view help) {
    counter(std::string(Name(kind)) + "_total", help, [&](auto& p) { return p.work[kind]; });
  };

  out.Counter("time_seconds_total", "Booked time. With the pending time it adds up to wall time.");
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    for (Category category : kCategories) {
      out.Add(Seconds(prefix.time[category]),
              {{"prefix", prefix.name}, {"category", Name(category)}});
    }
  }
  counter("gross_seconds_total", "Time in the phase, tare and nested phases included.",
          [](auto& p) { return Seconds(p.gross); });
  counter("net_seconds_total",
          "Gross time less compiles, checkpoints, preparing and nested phases.",
          [](auto& p) { return Seconds(p.Net()); });
  counter("steady_seconds_total", "Net time of the steps that had no compile.",
          [](auto& p) { return Seconds(p.steady); });
  counter("steps_total", "Steps ended.", [](auto& p) { return p.steps; });
  work(WorkKind::kSamples, "Samples done.");
  work(WorkKind::kTokens, "Real tokens done.");
  work(WorkKind::kPaddedTokens, "Token positions done, padding included.");
  work(WorkKind::kLossTokens, "Tokens that the loss was taken over.");
  work(WorkKind::kFlops, "Floating-point operations done, as reported.");
  counter("steady_steps_total", "Steps that had no compile.",
          [](auto& p) { return p.steady_steps; });
  for (WorkKind kind : {WorkKind::kSamples, WorkKind::kTokens}) {
    const std::string name(Name(kind));
    counter("steady_" + name + "_total", "The " + name + " of the steps that had no compile.",
            [&](auto& p) { return p.steady_work[kind]; });
  }
  for (WorkKind kind : {WorkKind::kSamples, WorkKind::kTokens}) {
    const std::string name(Name(kind));
    out.Gauge(name + "_per_second", "The rate of " + name + " over the run so far.");
    for (const PrefixTotals& prefix : snapshot.prefixes) {
      for (Basis basis : kBases) {
        const std::optional<double> rate = prefix.Rate(kind, basis);
        if (rate) out.Add(*rate, {{"prefix", prefix.name}, {"basis", Name(basis)}});
      }
    }
  }
  out.Family(MetricType::kHistogram, "step_duration_seconds", "Net time of each step.");
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    Series& series = out.Add(Seconds(prefix.step_sum), {{"prefix", prefix.name}});
    std::partial_sum(prefix.step_buckets.begin(), prefix.step_buckets.end(),
                     std::back_inserter(series.buckets));
  }
  out.Counter("compiles_total", "Unbroken stretches of compiling that held up the loop.");
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    for (const auto& [backend, count] : prefix.compiles) {
      out.Add(static_cast<double>(count), {{"prefix", prefix.name}, {"backend", backend}});
    }
  }
  out.Gauge("scalar", "The latest value of a recorded scalar, such as the loss.");
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    for (const auto& [name, value] : prefix.scalars) {
      out.Add(value, {{"prefix", prefix.name}, {"name", name}});
    }
  }
  const bool on_device = std::ranges::any_of(
      snapshot.prefixes, [](auto& p) { return p.device_busy > Duration::zero(); });
  const auto device_counter = [&](std::string_view name, std::string_view help,
                                  Duration PrefixTotals::* time) {
    out.Counter(name, help);
    if (!on_device) return;
    for (const PrefixTotals& p : snapshot.prefixes) out.Add(Seconds(p.*time), {{"prefix", p.name}});
  };
  device_counter("device_busy_seconds_total", "Time the accelerator took for the bodies of steps.",
                 &PrefixTotals::device_busy);
  device_counter("device_idle_seconds_total", "Time the accelerator waited between those bodies.",
                 &PrefixTotals::device_idle);
}

void AddRunMetrics(const Snapshot& snapshot, FamilyBuilder& out) {
  const auto flag = [&](std::string_view name, std::string_view help, bool on) {
    out.Gauge(name, help).Add(on ? 1 : 0);
  };
  out.Gauge("pending_seconds", "Time not booked yet, mostly that of the open step.")
      .Add(Seconds(snapshot.pending));
  out.Counter("unbooked_compile_seconds_total", "Compile time that is not subtracted.");
  out.Add(Seconds(snapshot.background_compile), {{"kind", "background"}});
  out.Add(Seconds(snapshot.late_compile), {{"kind", "late"}});
  flag("compiling", "1 while a compile holds up the loop.", snapshot.compiling);
  flag("recompile_limit_reached", "1 once a compiler has given up on recompiling a function.",
       snapshot.recompile_limit_reached);
  out.Gauge("last_step_age_seconds", "Time since the last step ended, or since the start.")
      .Add(Seconds(snapshot.last_step_age));
  out.Gauge("global_step", "Training steps done, those before a resume included.")
      .Add(static_cast<double>(snapshot.global_step));
  flag("finished", "1 once the run has ended.", snapshot.finished);
  out.Gauge("peak_flops_per_second", "The peak rate that MFU is measured against.");
  if (snapshot.peak_flops_per_second) out.Add(*snapshot.peak_flops_per_second);
  out.Gauge("detector_info", "1 for each compile detector, with how well it sees.");
  for (const auto& [backend, quality] : snapshot.detectors) {
    out.Add(1, {{"backend", backend}, {"quality", Name(quality)}});
  }
  out.Counter("errors_total", "Misuse and faults that were counted instead of thrown.");
  for (std::size_t i = 0; i < kErrorKindNames.size(); ++i) {
    out.Add(static_cast<double>(snapshot.errors.at(i)), {{"kind", kErrorKindNames[i]}});
  }
  out.Gauge("build_info", "1, with the version of Steptare.").Add(1, {{"version", kVersion}});
}

void AddWorldPrefixMetrics(const WorldView& world, FamilyBuilder& out) {
  const auto counter = [&](std::string_view name, std::string_view help, const auto& value) {
    out.Counter(name, help);
    for (const PrefixTotals& prefix : world.counters) {
      out.Add(static_cast<double>(value(prefix)), {{"prefix", prefix.name}});
    }
  };
  out.Counter("time_seconds_total", "The job's time: waiting for a rank's tare counts as tare.");
  for (const PrefixTotals& prefix : world.counters) {
    for (Category category : kCategories) {
      out.Add(Seconds(prefix.time[category]),
              {{"prefix", prefix.name}, {"category", Name(category)}});
    }
  }
  counter("gross_seconds_total", "The job's time in the phase, by the clock of rank 0.",
          [](auto& p) { return Seconds(p.gross); });
  counter("net_seconds_total", "Gross time less, in each step, the largest tare of any rank.",
          [](auto& p) { return Seconds(p.Net()); });
  counter("steps_total", "Steps that the job has ended.", [](auto& p) { return p.steps; });
  for (WorkKind kind : kWorkKinds) {
    const std::string name(Name(kind));
    counter(name + "_total",
            "The sum of " + name + " over " + (kind == WorkKind::kFlops ? "ranks." : "replicas."),
            [&](auto& p) { return p.work[kind]; });
  }
  for (WorkKind kind : {WorkKind::kSamples, WorkKind::kTokens}) {
    const std::string name(Name(kind));
    out.Gauge(name + "_per_second", "The job's rate of " + name + " so far.");
    for (const PrefixTotals& prefix : world.job.prefixes) {
      for (Basis basis : {Basis::kGross, Basis::kNet}) {
        const std::optional<double> rate = prefix.Rate(kind, basis);
        if (rate) out.Add(*rate, {{"prefix", prefix.name}, {"basis", Name(basis)}});
      }
    }
  }
}

// Without a world view, the metrics are there but have no series.
void AddWorldRankMetrics(const WorldView& world, FamilyBuilder& out) {
  constexpr std::size_t kMaxNamedRanks = 16;
  const bool merged = !world.ranks.empty();
  const auto add = [&](double value, const FamilyBuilder::Labels& labels = {}) {
    if (merged) out.Add(value, labels);
  };
  out.Gauge("size", "The number of ranks in the job.");
  add(static_cast<double>(world.ranks.size()));
  out.Gauge("ranks_reporting", "The ranks that are neither missing nor dead.");
  add(world.Reporting());
  out.Gauge("ranks", "The number of ranks in each state.");
  for (RankState state : kRankStates) add(world.Count(state), {{"state", Name(state)}});
  out.Gauge("ranks_compiling", "The ranks that a compile holds up.");
  add(static_cast<double>(std::ranges::count(world.ranks, true, &RankView::compiling)));
  out.Counter("lost_seconds_total", "Time spent waiting for other ranks' tare, mean over ranks.");
  for (Cause cause : kCauses) add(Seconds(world.mean_lost[cause]), {{"cause", Name(cause)}});
  out.Gauge("rank_lost_seconds", "Time spent waiting by each of the ranks that waited longest.");
  for (int rank : world.MostDelayed(kMaxNamedRanks)) {
    for (Cause cause : kCauses) {
      add(Seconds(world.ranks[rank].lost[cause]),
          {{"lost_rank", std::to_string(rank)}, {"cause", Name(cause)}});
    }
  }
  out.Gauge("lagging_rank", "The rank whose data wait or compile time stands out.");
  if (world.lagging_in_data_wait) add(*world.lagging_in_data_wait, {{"cause", "data_wait"}});
  if (world.lagging_in_compile) add(*world.lagging_in_compile, {{"cause", "compile"}});
  out.Gauge("unmatched_tare_seconds", "The most tare of any rank that could not be merged.");
  add(Seconds(world.unmatched_tare));
  out.Gauge("peak_flops_per_second", "The peak rates of all ranks together.");
  if (world.job.peak_flops_per_second) add(*world.job.peak_flops_per_second);
  out.Gauge("attempt", "How often the job has been started, counted from 1.");
  add(world.attempt);
  out.Gauge("finished", "1 once rank 0 has ended, and these figures are final.");
  add(world.job.finished ? 1 : 0);
}

}  // namespace

std::vector<MetricFamily> MetricFamilies(const Snapshot& snapshot) {
  std::vector<MetricFamily> families;
  FamilyBuilder out(
      families, "steptare_",
      {{"run", snapshot.identity.run}, {"rank", std::to_string(snapshot.identity.rank)}});
  AddPrefixMetrics(snapshot, out);
  AddRunMetrics(snapshot, out);
  FamilyBuilder world_out(families, "steptare_world_", {{"run", snapshot.identity.run}});
  const WorldView unmerged;
  const WorldView& world = snapshot.world != nullptr ? *snapshot.world : unmerged;
  AddWorldPrefixMetrics(world, world_out);
  AddWorldRankMetrics(world, world_out);
  return families;
}

}  // namespace steptare
