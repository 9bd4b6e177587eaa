#include "steptare/store.h"

#include <atomic>

#include "base/process/environment.h"

namespace steptare {
namespace {

std::atomic<std::shared_ptr<Store> (*)()> make_default_store{nullptr};

}  // namespace

std::shared_ptr<Store> DefaultStore() {
  const auto make = make_default_store.load();
  if (make == nullptr) {
    throw std::invalid_argument(
        "merging ranks needs a store, and this program links none: link Steptare's torch_store "
        "library, or give the option `store`, or switch off merge_ranks (STEPTARE_MERGE_RANKS)");
  }
  return make();
}

bool internal::LauncherHasStore() {
  return make_default_store != nullptr && Variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
}

void internal::SetDefaultStore(std::shared_ptr<Store> (*make)()) { make_default_store = make; }

}  // namespace steptare
