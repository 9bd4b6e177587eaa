// Makes torch's gloo backend. libtorch exports it, but ships its header without gloo's own, so the
// class cannot be named: its two functions are found by their symbols, which spell out their
// arguments. A libtorch in which they differ has no such symbols.
#pragma once

#include <dlfcn.h>

#include <chrono>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace steptare::internal {

// Null if this libtorch lacks the symbols. The backend lives until the process ends.
inline c10::intrusive_ptr<c10d::Backend> MakeGlooBackend(
    const c10::intrusive_ptr<c10d::Store>& store, int rank, int world_size,
    std::chrono::milliseconds timeout) {
  // Both gloo classes derive from these alone, so a pointer to one is a pointer to its base.
  using Options = c10::intrusive_ptr<c10d::Backend::Options>;
  const auto make_options = reinterpret_cast<Options (*)(std::chrono::milliseconds)>(
      dlsym(RTLD_DEFAULT,
            "_ZN4c10d16ProcessGroupGloo7Options14create_"
            "defaultENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE"));
  const auto construct = reinterpret_cast<void (*)(void*, const c10::intrusive_ptr<c10d::Store>&,
                                                   int, int, Options)>(
      dlsym(RTLD_DEFAULT,
            "_ZN4c10d16ProcessGroupGlooC1ERKN3c1013intrusive_ptrINS_5StoreENS1_6detail34intrusive_"
            "target_default_null_typeIS3_EEEEiiNS2_INS0_7OptionsENS5_ISA_EEEE"));
  if (make_options == nullptr || construct == nullptr) return {};
  // The size of the class is unknown too; it is some hundreds of bytes.
  void* const memory = ::operator new(std::size_t{1} << 20);
  construct(memory, store, rank, world_size, make_options(timeout));
  auto backend =
      c10::intrusive_ptr<c10d::Backend>::unsafe_steal_from_new(static_cast<c10d::Backend*>(memory));
  // Never deleted, since its deleter would name the true size.
  c10::raw::intrusive_ptr::incref(backend.get());
  return backend;
}

}  // namespace steptare::internal
