// Advice that names this job's own settings, where they are known.
#include <algorithm>
#include <cmath>

#include "base/process/environment.h"
#include "base/text/format.h"
#include "base/text/wording.h"
#include "job/findings/rules.h"

namespace steptare::internal {
namespace {

std::optional<double> NumberOf(const Snapshot& job, const std::string& key) {
  const std::optional<std::uint32_t> number = ParseNumber<std::uint32_t>(SetupOf(job, key));
  return number ? std::optional<double>(*number) : std::nullopt;
}

double CpuShare(const Snapshot& job, const char* state) {
  return job.cpu.contains(state) ? Seconds(job.cpu.at(state)) / Seconds(job.wall) : 0;
}

}  // namespace

std::string SetupOf(const Snapshot& job, const std::string& key) {
  return job.setup.contains(key) ? job.setup.at(key) : "";
}

bool IsHandOver(const Snapshot& job, const PrefixTotals& prefix, double waited) {
  return NumberOf(job, prefix.name + ".num_workers").value_or(0) > 0 &&
         waited < 0.003 * static_cast<double>(prefix.steps);
}

std::string DataWaitAdvice(const Snapshot& job, const PrefixTotals& prefix, double waited) {
  if (IsHandOver(job, prefix, waited)) {
    return "Receiving a batch from a worker takes about this long, however many there are: use "
           "larger batches, pin_memory=True with an accelerator, or num_workers=0 if loading is "
           "cheap.";
  }
  const std::optional<double> workers = NumberOf(job, prefix.name + ".num_workers");
  std::string cores;
  if (job.cores) {
    const double free = std::max(*job.cores - CpuShare(job, "running"), 0.0);
    cores =
        Format(" The job leaves {} of its {} cores free.", Fixed(free, 1), Shortest(*job.cores));
  }
  if (!workers) return "Load batches ahead, in other threads or processes." + cores;
  // What one process needs for a batch, over what the rest of a step takes.
  const double busy = std::max(Seconds(prefix.Net()) - waited, 1e-9);
  const double loading = *workers == 0 ? waited : *workers * (waited + busy);
  const double wanted = std::clamp(std::ceil(1.2 * loading / busy), *workers + 1, *workers + 64);
  std::string advice =
      Format("The loader has num_workers={}: try num_workers={}, with persistent_workers=True.{}",
             Shortest(*workers), Shortest(wanted), cores);
  if (job.cores && wanted >= *job.cores)
    advice += " If loading computes rather than waits, that takes more cores, or a cache.";
  return advice;
}

std::string RecompileAdvice(const Snapshot& job) {
  const std::string& reason = job.recompile_reason;
  const auto says = [&](const char* word) { return reason.find(word) != reason.npos; };
  if (says("size mismatch") || says("stride mismatch") || says(".size()") || says("shape")) {
    return "The inputs' shapes change: pad to a few fixed sizes, or compile with dynamic=True or "
           "torch._dynamo.mark_dynamic.";
  }
  if (reason.empty()) return "Keep shapes and Python values the same from step to step.";
  return "The guard is on a Python value that changes: pass it as a tensor, or keep it out of the "
         "compiled function.";
}

bool IsUnfusedAdam(const Snapshot& job) {
  const std::string optimizer = SetupOf(job, "optimizer");
  return (optimizer.starts_with("Adam(") || optimizer.starts_with("AdamW(")) &&
         optimizer.find("fused=True") == optimizer.npos;
}

std::string OptimizerAdvice(const Snapshot& job) {
  const std::string optimizer = SetupOf(job, "optimizer");
  const std::string batches = "update less often, with larger or accumulated batches.";
  if (optimizer.find("fused=True") != optimizer.npos) return "It is fused already: " + batches;
  if (optimizer.empty()) return "Use a fused optimiser, or " + batches;
  const bool can_fuse = optimizer.find("fused=") != optimizer.npos;
  return "It is " + optimizer + (can_fuse ? ": pass fused=True, or " : ": use a fused one, or ") +
         batches;
}

std::string ContentionAdvice(const Snapshot& job) {
  const std::string cores = job.cores ? Shortest(*job.cores) : "";
  const std::optional<double> threads = NumberOf(job, "threads");
  if (threads && job.cores && *threads > std::ceil(*job.cores)) {
    const std::string fit = Shortest(std::max(std::floor(*job.cores), 1.0));
    return Format(
        "torch has {} threads for {} core{}: call torch.set_num_threads({}), or set "
        "OMP_NUM_THREADS={}.",
        Shortest(*threads), cores, cores == "1" ? "" : "s", fit, fit);
  }
  if (CpuShare(job, "throttled") > 0.05)
    return "Its cgroup throttles it at " + cores +
           " cores: raise the CPU limit, or use fewer threads.";
  if (job.cores && CpuShare(job, "running") > 0.85 * *job.cores)
    return "Its own threads and workers fill its " + cores +
           " cores: use fewer, or ask for more cores.";
  return "Other processes use its cores: give it cores of its own, or lower OMP_NUM_THREADS in "
         "each.";
}

}  // namespace steptare::internal
