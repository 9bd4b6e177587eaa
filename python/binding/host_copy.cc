// The copy that the C++ checkpoints make, for steptare.state. It knows addresses, and no tensors.
#include "toolkit/state/host_copy.h"

#include <dlfcn.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <stdexcept>
#include <system_error>
#include <thread>

#include "python/binding/binding.h"

namespace steptare::python {
namespace {

using Numbers = std::vector<std::uintptr_t>;
using Parallel = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);

// The entry that GCC's and LLVM's OpenMP both have, in the runtime that torch has loaded. Torch's
// threads spin for a while after each operator, and would take their cores from any others.
Parallel TorchThreads() {
  void* torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (torch == nullptr) return nullptr;
  const auto parallel = reinterpret_cast<Parallel>(dlsym(torch, "GOMP_parallel"));
  dlclose(torch);
  return parallel;
}

struct Job {
  static constexpr std::size_t kPart = 1 << 20;

  static void Work(void* data) {
    Job& job = *static_cast<Job*>(data);
    const std::size_t bytes = job.copy.bytes();
    for (std::size_t start; (start = job.next.fetch_add(kPart)) < bytes;) {
      job.copy.Run(start, std::min(bytes, start + kPart));
    }
  }

  HostCopy copy;
  std::atomic<std::size_t> next = 0;
};

void CopyMemory(const Numbers& targets, const Numbers& sources, const Numbers& sizes,
                unsigned threads) {
  if (targets.size() != sizes.size() || sources.size() != sizes.size()) {
    throw std::invalid_argument("each range needs a target, a source and a size");
  }
  static const Parallel kParallel = TorchThreads();
  const nb::gil_scoped_release unlocked;
  Job job;
  job.copy.Reserve(sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): torch gives Python its addresses as numbers
    job.copy.Add(reinterpret_cast<void*>(targets[i]), reinterpret_cast<void*>(sources[i]),
                 sizes[i]);
  }
  if (threads < 2 || job.copy.bytes() <= Job::kPart) return Job::Work(&job);
  if (kParallel != nullptr) return kParallel(Job::Work, &job, threads, 0);
  std::vector<std::jthread> others;
  try {
    while (others.size() + 1 < threads) others.emplace_back(Job::Work, &job);
  } catch (const std::system_error&) {
    // Ignored: fewer threads are only slower.
  }
  Job::Work(&job);
}

}  // namespace

void BindHostCopy(nb::module_& module) { module.def("copy_memory", CopyMemory); }

}  // namespace steptare::python
