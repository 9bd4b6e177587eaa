// The runs that listen to one process-wide hook. Any thread may call it, also after fork.
// Instances live until the process ends, since a hook may be running on another thread at exit.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "steptare/compile_sink.h"

namespace steptare::internal {

class Watchers {
 public:
  using Sinks = std::vector<std::shared_ptr<const CompileSink>>;

  Watchers(bool (*install)(), void (*uninstall)()) : install_(install), uninstall_(uninstall) {}

  // Installs the hook for the first sink, and adds none if that fails.
  bool Add(std::shared_ptr<const CompileSink> sink);
  // Uninstalls it with the last.
  void Remove(const std::shared_ptr<const CompileSink>& sink);
  Sinks sinks() const;

  // Runs `test` and tells whether the hook called UnderTest(true) on this thread meanwhile.
  static bool SelfTest(const std::function<void()>& test);
  // Whether this thread is in a self-test, whose compiles are nobody's.
  static bool UnderTest(bool passes);

 private:
  bool (*install_)();
  void (*uninstall_)();
  Sinks sinks_;
};

}  // namespace steptare::internal
