// The slow modes that a job may have left on. The set-up's key `slow_modes` lists them.
#include <algorithm>

#include "base/text/text.h"
#include "job/findings/rules.h"

namespace steptare::internal {
namespace {

struct SlowMode {
  std::string_view name;
  const char* text;
  const char* advice;
};

constexpr std::array kSlowModes = {
    SlowMode{"anomaly",
             "Autograd's anomaly detection is on: it takes a stack trace at each operation, and "
             "checks each gradient.",
             "Remove set_detect_anomaly(True), detect_anomaly() or detect_anomaly=True."},
    SlowMode{"launch_blocking",
             "Launch blocking is on, so the host waits for each kernel before it queues the next.",
             "Unset CUDA_LAUNCH_BLOCKING or HIP_LAUNCH_BLOCKING."},
    SlowMode{"no_memory_caching",
             "The allocator's cache is off, so each new tensor gets its memory from the driver.",
             "Unset PYTORCH_NO_CUDA_MEMORY_CACHING."},
    SlowMode{"no_cudnn", "cuDNN is switched off.", "Remove torch.backends.cudnn.enabled = False."},
    SlowMode{
        "distributed_debug",
        "TORCH_DISTRIBUTED_DEBUG is DETAIL, so each collective is first checked across all ranks.",
        "Unset that variable."},
    SlowMode{"no_compile", "torch.compile is switched off, so its functions run eagerly.",
             "Unset TORCHDYNAMO_DISABLE or TORCH_COMPILE_DISABLE."},
    SlowMode{"tracing", "A debugger, coverage tool or Python profiler sees each call of the loop.",
             "Run the job without it."},
    SlowMode{"tracemalloc", "tracemalloc is on, and records each allocation of Python's.",
             "Remove tracemalloc.start(), or unset PYTHONTRACEMALLOC."},
    SlowMode{"jax_debug_nans", "JAX checks each result for NaN or infinity, and waits for it.",
             "Switch jax_debug_nans and jax_debug_infs off."},
    SlowMode{"jax_disable_jit", "jax_disable_jit is on, so nothing is compiled.", "Switch it off."},
};

}  // namespace

std::pair<std::string, std::string> SettingWords(std::string_view name) {
  const auto* mode = std::ranges::find(kSlowModes, name, &SlowMode::name);
  if (mode == kSlowModes.end()) return {};
  return {mode->text, mode->advice};
}

void AddSettings(const Snapshot& job, std::vector<Finding>& out) {
  const std::string modes = SetupOf(job, "slow_modes");
  for (const std::string_view name : Words(modes)) {
    auto [text, advice] = SettingWords(name);
    if (text.empty() || std::ranges::count(out, advice, &Finding::advice) > 0) continue;
    out.push_back(
        {.code = "setting", .prefix = job.global_step_prefix, .text = text, .advice = advice});
  }
}

}  // namespace steptare::internal
