// The exact TorchScript detector alone, for a host that does not link libtorch, such as the Python
// extension. C++ programs use TorchScriptWatch, which adds the self-test and a fallback.
//
// It wraps five private functions of the libtorch that is already loaded, until the last one of
// these is destroyed. Any thread may make or destroy one.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "steptare/compile_sink.h"

namespace steptare {

inline constexpr std::string_view kTorchScriptBackend = "torchscript";

class TorchScriptHooks {
 public:
  // `self_test` must script a new function and call it, on this thread. The detector's quality
  // becomes `exact` if the hooks see that, and `off` otherwise.
  TorchScriptHooks(CompileSink sink, const std::function<void()>& self_test);
  ~TorchScriptHooks();
  TorchScriptHooks(const TorchScriptHooks&) = delete;
  TorchScriptHooks& operator=(const TorchScriptHooks&) = delete;

  bool exact() const { return failure_.empty(); }
  // Why it is not exact.
  const std::string& failure() const { return failure_; }

 private:
  std::shared_ptr<const CompileSink> sink_;
  std::string failure_;
};

}  // namespace steptare
