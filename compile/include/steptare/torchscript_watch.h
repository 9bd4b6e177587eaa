// Finds TorchScript's compiles (forward, backward and recompiles) while it lives:
//
//   steptare::TorchScriptWatch watch(run.compiles());
//
// It tries the exact method, tests it, and otherwise falls back to libtorch's public hooks, which
// see less. Any thread may make or destroy one, before or after the run.
#pragma once

#include <memory>
#include <optional>

#include "steptare/torchscript_hooks.h"

namespace steptare {

struct WatchOptions {
  // False where the host forbids rewriting a loaded library's tables.
  bool patch = true;
};

class TorchScriptWatch {
 public:
  explicit TorchScriptWatch(const CompileSink& sink, WatchOptions options = {});
  ~TorchScriptWatch();
  TorchScriptWatch(const TorchScriptWatch&) = delete;
  TorchScriptWatch& operator=(const TorchScriptWatch&) = delete;

  Quality quality() const { return quality_; }

 private:
  std::optional<TorchScriptHooks> hooks_;
  std::shared_ptr<const CompileSink> fallback_;
  Quality quality_ = Quality::kExact;
};

}  // namespace steptare
