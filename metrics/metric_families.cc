// The one table of each metric's name, type, help and value.
#include "steptare/metric_families.h"

#include <algorithm>
#include <numeric>

#include "metrics/family_builder.h"
#include "steptare/version.h"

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

}  // namespace

std::vector<MetricFamily> MetricFamilies(const Snapshot& snapshot) {
  std::vector<MetricFamily> families;
  FamilyBuilder out(
      families, "steptare_",
      {{"run", snapshot.identity.run}, {"rank", std::to_string(snapshot.identity.rank)}});
  AddPrefixMetrics(snapshot, out);
  AddRunMetrics(snapshot, out);
  return families;
}

}  // namespace steptare
