// Advice that names this job's own settings, where they are known, and none that it has already.
#include <algorithm>
#include <cmath>

#include "base/process/environment.h"
#include "base/text/format.h"
#include "base/text/text.h"
#include "job/findings/rules.h"

namespace steptare::internal {
namespace {

std::optional<double> NumberOf(const Snapshot& job, const std::string& key) {
  const std::optional<std::uint32_t> number = ParseNumber<std::uint32_t>(SetupOf(job, key));
  return number ? std::optional<double>(*number) : std::nullopt;
}

// A setting, as the framework that drives the loop calls it.
std::string InFramework(const Snapshot& job, std::string plain, std::string of_trainer,
                        std::string of_lightning) {
  const std::string framework = SetupOf(job, "framework");
  return std::move(framework == "transformers" ? of_trainer
                   : framework == "lightning"  ? of_lightning
                                               : plain);
}

std::string LoaderSetting(const Snapshot& job, const std::string& name) {
  return InFramework(job, name, "dataloader_" + name, name);
}

std::string Accumulation(const Snapshot& job) {
  return InFramework(job, "", " (gradient_accumulation_steps)", " (accumulate_grad_batches)");
}

// Those that nobody used while the prefix ran.
std::optional<double> FreeCores(const Snapshot& job, const PrefixTotals& prefix) {
  if (!job.cores || !job.cpu.contains("idle")) return std::nullopt;
  return std::min(Seconds(prefix.idle_cores) / std::max(Seconds(prefix.Net()), 1e-9), *job.cores);
}

}  // namespace

std::string SetupOf(const Snapshot& job, const std::string& key) {
  return job.setup.contains(key) ? job.setup.at(key) : "";
}

// That takes about 2 ms, and longer on a busy host.
bool IsHandOver(const Snapshot& job, const PrefixTotals& prefix, const Loading& loading) {
  return NumberOf(job, prefix.name + ".num_workers").value_or(0) > 0 && !WaitsAtEachPass(prefix) &&
         (loading.in_workers ? *loading.in_workers < 0.3
                             : loading.waited < 0.003 * static_cast<double>(prefix.steps));
}

bool WaitsAtEachPass(const PrefixTotals& prefix) {
  return prefix.passes > 1 && prefix.steps >= 3 * prefix.passes &&
         prefix.first_batches > prefix.time[Category::kDataWait] * 0.6;
}

std::string DataWaitAdvice(const Snapshot& job, const PrefixTotals& prefix,
                           const Loading& loading) {
  const auto has = [&](const char* option) {
    return SetupOf(job, prefix.name + "." + option) == "True";
  };
  const std::optional<double> workers = NumberOf(job, prefix.name + ".num_workers");
  const std::string num_workers = LoaderSetting(job, "num_workers");
  const std::string persistent = LoaderSetting(job, "persistent_workers") + "=True";
  if (WaitsAtEachPass(prefix)) {
    return workers > 0 && !has("persistent_workers")
               ? "Its workers are restarted for each pass: give the loader " + persistent + "."
               : "A loader does not prefetch the next pass, however many workers it has: make "
                 "the passes longer, as with a sampler that holds several epochs.";
  }
  if (IsHandOver(job, prefix, loading)) {
    const bool can_pin = prefix.device_busy > Duration::zero() && !has("pin_memory");
    return Format(
        "Receiving a batch from a worker takes about this long, however many there are: use "
        "larger batches, {}or {}=0 if loading is cheap.",
        can_pin ? LoaderSetting(job, "pin_memory") + "=True, " : "", num_workers);
  }
  const std::optional<double> free = FreeCores(job, prefix);
  const std::string cores = free ? Format(" Of its {} cores, {} were idle.",
                                          Shortest(job.cores.value_or(0)), Fixed(*free, 1))
                                 : "";
  const bool computes = loading.computing.value_or(0) > 0.5;
  const std::string cheaper =
      "preprocess the data once and keep the result, or preprocess whole batches";
  if (loading.computing.value_or(1) > 0.5 && free.value_or(1) < 0.5) {
    return Format("More workers would find no core free: {}.{}", cheaper, cores);
  }
  if (!workers) return "Load batches ahead, in other threads or processes." + cores;
  // What one process needs for a batch, over what the rest of a step takes.
  const double busy = std::max(Seconds(prefix.Net()) - loading.waited, 1e-9);
  const double making = *workers == 0 ? loading.waited : *workers * (loading.waited + busy);
  // While the loop waits, its own core is among the idle ones.
  const double most = computes && free ? std::max(std::round(*free), 1.0) : 64;
  const double wanted = std::clamp(std::ceil(1.2 * making / busy), *workers + 1, *workers + most);
  return Format(
      "The loader has {0}={1}: try {0}={2}{3}.{4}{5}", num_workers, Shortest(*workers),
      Shortest(wanted),
      prefix.passes > 1 && !has("persistent_workers") ? ", with " + persistent : "",
      computes ? Format(" Loading is mostly computation, so it is better still to {}.", cheaper)
               : "",
      loading.computing.has_value() && !computes ? "" : cores);
}

bool IsUnfusedAdam(const Snapshot& job) {
  const std::string optimizer = SetupOf(job, "optimizer");
  return (optimizer.starts_with("Adam(") || optimizer.starts_with("AdamW(")) &&
         optimizer.find("fused=True") == optimizer.npos;
}

std::string OptimizerAdvice(const Snapshot& job) {
  const std::string optimizer = SetupOf(job, "optimizer");
  const std::string batches =
      "update less often, with larger or accumulated batches" + Accumulation(job) + ".";
  const std::string fused =
      InFramework(job, "fused=True", "optim=\"adamw_torch_fused\"", "fused=True");
  if (optimizer.find("fused=True") != optimizer.npos) return "It is fused already: " + batches;
  if (optimizer.empty()) return "Use a fused optimiser, or " + batches;
  const bool can_fuse = optimizer.find("fused=") != optimizer.npos;
  return "It is " + optimizer +
         (can_fuse ? ": pass " + fused + ", or " : ": use a fused one, or ") + batches;
}

std::string ContentionAdvice(const Snapshot& job) {
  const std::string cores = job.cores ? Shortest(*job.cores) : "";
  const auto cpu_share = [&](auto state) {
    return SecondsUnder(job.cpu, state) / Seconds(job.wall);
  };
  const std::optional<double> threads = NumberOf(job, "threads");
  if (threads && job.cores && *threads > std::ceil(*job.cores)) {
    const std::string fit = Shortest(std::max(std::floor(*job.cores), 1.0));
    return Format(
        "torch has {} threads for {} core{}: call torch.set_num_threads({}), or set "
        "OMP_NUM_THREADS={}.",
        Shortest(*threads), cores, cores == "1" ? "" : "s", fit, fit);
  }
  if (cpu_share("throttled") > 0.05)
    return "Its cgroup throttles it at " + cores +
           " cores: raise the CPU limit, or use fewer threads.";
  if (job.cores && cpu_share("running") > 0.85 * *job.cores)
    return "Its own threads and workers fill its " + cores +
           " cores: use fewer, or ask for more cores.";
  return Format("Other processes use its cores: give it cores of its own{}.",
                threads > 1 ? ", or lower OMP_NUM_THREADS" : "");
}

std::int64_t ReductionsPerStep(const PrefixTotals& prefix) {
  return prefix.steps > 0 ? (prefix.reductions + prefix.steps / 2) / prefix.steps : 0;
}

std::string CommunicationAdvice(const Snapshot& job, const PrefixTotals& prefix) {
  if (ReductionsPerStep(prefix) > 1) {
    return "Once a step is enough: run all but the last batch of each step under no_sync(). "
           "Include the forward pass, since that is where DDP decides whether to reduce.";
  }
  if (job.identity.world_size > 1)
    return "One rank's figures cannot tell a slow network from a slow rank: see the findings of "
           "the whole job, as in `steptare report`.";
  if (prefix.reductions == 0) return "Call collectives less often, or join small ones into one.";
  return Format(
      "The gradients are reduced no more than once a step already: put more samples into a "
      "step{}, or send less, as with DDP's bf16_compress_hook.",
      Accumulation(job));
}

std::string CollectorAdvice(const Snapshot& job) {
  return SetupOf(job, "gc_frozen").empty()
             ? "Call gc.freeze() once the model and data are made, and no gc.collect() in the loop."
             : "Collect less often: raise gc.set_threshold(), and call no gc.collect() in the "
               "loop.";
}

std::string CheckpointAdvice(const Snapshot& job) {
  const std::string less =
      "Save less often" + InFramework(job, "", " (save_steps)", " (every_n_train_steps)");
  if (!SetupOf(job, "saves_in_background").empty()) return less + ", or save less.";
  return less + InFramework(job, ", or write in the background, as Steptare's Checkpointer does.",
                            ", or save less (save_only_model).",
                            ", or write in the background (AsyncCheckpointIO).");
}

std::string EvaluationAdvice(const Snapshot& job) {
  return InFramework(
      job, "Evaluate less often, on fewer samples, or in larger batches.",
      "Evaluate less often (eval_steps), on fewer samples, or in larger batches "
      "(per_device_eval_batch_size).",
      "Evaluate less often (val_check_interval, check_val_every_n_epoch), on fewer samples "
      "(limit_val_batches), or in larger batches.");
}

std::string SkippingAdvice(const Snapshot& job) {
  return "Save the loader's position with the checkpoint, and let the dataset start there." +
         InFramework(job, "", " ignore_data_skip=True skips nothing, but repeats samples.", "");
}

}  // namespace steptare::internal
