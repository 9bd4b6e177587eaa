// What steptare.state shares with the C++ checkpoints. It knows addresses, and no tensors.
#include <dlfcn.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <system_error>
#include <thread>

#include "base/process/replace_file.h"
#include "python/binding/binding.h"
#include "python/binding/dlpack.h"
#include "toolkit/state/host_copy.h"
#include "toolkit/state/slabs.h"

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

// Each stack is a target, a size, and the sources of that size which go there end to end.
void CopyMemory(const std::vector<std::tuple<std::uintptr_t, std::size_t, Numbers>>& stacks,
                unsigned threads) {
  static const Parallel kParallel = TorchThreads();
  const nb::gil_scoped_release unlocked;
  Job job;
  for (const auto& [target, size, sources] : stacks) {
    for (std::size_t i = 0; i < sources.size(); ++i) {
      job.copy.Add(std::bit_cast<char*>(target) + i * size, std::bit_cast<void*>(sources[i]), size);
    }
  }
  const bool pooled = kParallel != nullptr && HostCopy::HasThreadPool();
  if (threads < 2 || job.copy.bytes() <= Job::kPart) return Job::Work(&job);
  if (pooled) return kParallel(Job::Work, &job, threads, 0);
  std::vector<std::jthread> others;
  try {
    while (others.size() + 1 < threads) others.emplace_back(Job::Work, &job);
  } catch (const std::system_error&) {
    // Ignored: fewer threads are only slower.
  }
  Job::Work(&job);
}

// The types, devices, shapes and strides of some of the tensors, and their addresses; or None.
nb::object Survey(const nb::sequence& tensors, const std::vector<std::size_t>& positions) {
  std::vector<std::int64_t> traits;
  nb::list addresses;
  for (std::size_t next = 8; const std::size_t position : positions) {
    if (next < positions.size()) Prefetch(nb::object(tensors[positions[next++]]).ptr());
    const auto one = LookInto(nb::object(tensors[position]).ptr());
    if (!one) return nb::none();
    traits.insert(traits.end(), {one->device_type, one->device_id, one->kind, one->bits, one->lanes,
                                 one->dimensions});
    for (int i = 0; i < one->dimensions; ++i)
      traits.insert(traits.end(), {one->shape[i], one->strides[i]});
    addresses.append(reinterpret_cast<std::uintptr_t>(one->data));
  }
  return nb::make_tuple(nb::bytes(traits.data(), traits.size() * sizeof(traits[0])), addresses);
}

// A file as torch.save and pickle need it. A zip writer may outlive the file, and write then.
struct Sink {
  std::ostream* out = nullptr;
  std::streamsize unflushed = 0;

  std::size_t Write(nb::handle data) {
    Py_buffer view;
    if (PyObject_GetBuffer(data.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
    const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> held(&view, PyBuffer_Release);
    if (out == nullptr) return view.len;
    // A zip entry comes in several small pieces, and taking the GIL back can cost 5 ms.
    std::optional<nb::gil_scoped_release> unlocked;
    unflushed = unflushed + view.len < internal::kReplaceBuffer ? unflushed + view.len : 0;
    if (unflushed == 0 && view.len > 0) unlocked.emplace();
    out->write(static_cast<const char*>(view.buf), view.len);
    return view.len;
  }
};

void Replace(const nb::bytes& path, const nb::callable& write) {
  const nb::object sink = nb::cast(Sink{});
  const auto forget = [](Sink* of) { of->out = nullptr; };
  const auto fill = [&](std::ostream& out) {
    const nb::gil_scoped_acquire gil;
    const std::unique_ptr<Sink, decltype(forget)> open(nb::inst_ptr<Sink>(sink));
    open->out = &out;
    write(sink);
  };
  const std::filesystem::path target(path.c_str());
  const nb::gil_scoped_release unlocked;
  internal::ReplaceFile(target, fill, {.durable = true, .errors_name_the_file = false});
}

}  // namespace

void BindState(nb::module_& module) {
  module.def("copy_memory", CopyMemory);
  module.def("survey", Survey);
  module.def("replace_file", Replace);
  nb::class_<Sink>(module, "Sink").def("write", &Sink::Write).def("flush", [](const Sink&) {});
  module.def("plan_slabs", [](const std::vector<std::size_t>& sizes, std::size_t limit) {
    const SlabPlan plan = PlanSlabs(sizes, limit);
    nb::list places;
    for (const auto& place : plan.places)
      places.append(place ? nb::make_tuple(place->slab, place->offset) : nb::none());
    return nb::make_tuple(plan.slabs, places);
  });
}

}  // namespace steptare::python
