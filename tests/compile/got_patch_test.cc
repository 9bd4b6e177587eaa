// Redirecting and restoring a call of this program into the C library.
#include "compile/got_patch.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>

#include "steptare/run.h"
#include "steptare/torchscript_hooks.h"

namespace steptare::internal {
namespace {

pid_t NoParent() { return -7; }

TEST(GotPatch, RedirectsACallUntilItIsRestored) {
  const pid_t parent = getppid();
  const std::array redirects = {Redirect{"getppid", FindLoadedSymbol("libc.so", "getppid"),
                                         reinterpret_cast<void*>(NoParent)}};
  ASSERT_TRUE(Patch(redirects));
  EXPECT_EQ(getppid(), -7);
  Restore(redirects);
  EXPECT_EQ(getppid(), parent);
}

TEST(GotPatch, FailsForASymbolThatNothingCalls) {
  EXPECT_FALSE(Patch(std::array{Redirect{"no_such_symbol", nullptr, nullptr}}));
}

TEST(TorchScriptHooks, AreOffWithoutLibtorch) {
  steptare::Run run;
  const TorchScriptHooks hooks(run.compiles(), [] {});
  EXPECT_FALSE(hooks.exact());
  EXPECT_EQ(run.Snapshot().detectors.at("torchscript"), Quality::kOff);
}

}  // namespace
}  // namespace steptare::internal
