// A program of its own, since it replaces the allocator and the mutex.
#include <dlfcn.h>
#include <pthread.h>

#include <ranges>

#include "gtest/gtest.h"
#include "steptare/prometheus_adapter.h"
#include "steptare/run.h"

namespace {

thread_local std::int64_t allocations = 0;
thread_local std::int64_t locks = 0;
thread_local bool out_of_memory = false;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): glibc's names.
extern "C" {
void* __libc_malloc(std::size_t size);

void* malloc(std::size_t size) noexcept {
  ++allocations;
  return out_of_memory ? nullptr : __libc_malloc(size);
}

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static const auto real =
      reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  ++locks;
  return real(mutex);
}
}
// NOLINTEND(bugprone-reserved-identifier)

namespace steptare {
namespace {

TEST(AStep, AllocatesNothingAndTakesNoLockAfterANamesFirstUse) {
  steptare::Run run;
  const auto body = [&] {
    run.Add({.samples = 8, .tokens = 512, .flops = 1e9});
    run.Record("a scalar with a name too long for a short string", 2.5);
    const Scope eval = run.Phase("a prefix with a name too long for a short string");
    const Scope step = run.Step();
    const Scope saving = run.Time(Category::kCheckpoint);
  };
  for ([[maybe_unused]] const int i : run.Loop("train", std::views::iota(0, 1))) body();
  // The counters do count: making the run has used both.
  EXPECT_GT(std::exchange(allocations, 0), 0);
  EXPECT_GT(std::exchange(locks, 0), 0);
  allocations = 0;
  for ([[maybe_unused]] const int i : run.Loop("train", std::views::iota(0, 100'000))) body();
  const std::pair counted(allocations, locks);
  EXPECT_EQ(counted.first, 0);
  EXPECT_EQ(counted.second, 0);
  EXPECT_EQ(run.Finish()["train_steps"], 100'001);
}

TEST(WithNoMemory, NeitherRecordingNorCollectingThrows) {
  steptare::Run run;
  const auto metrics = MakeCollectable(run.snapshots());
  out_of_memory = true;
  run.Phase("a new prefix with a name too long for a short string").Close();
  run.Record("a new scalar with a name too long for a short string", 1);
  const bool collected = !metrics->Collect().empty();
  out_of_memory = false;
  EXPECT_FALSE(collected);
  EXPECT_EQ(run.Snapshot().errors[ErrorKind::kServe], 1);
  EXPECT_EQ(run.Snapshot().errors[ErrorKind::kLimit], 2);
  EXPECT_FALSE(metrics->Collect().empty());
}

}  // namespace
}  // namespace steptare
