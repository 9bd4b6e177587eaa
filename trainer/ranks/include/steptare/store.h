// A key-value store that all ranks of a job can reach, such as c10d's. Only the thread of the
// exporter that holds a store calls it, so it may block; it reports a fault by throwing.
#pragma once

#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace steptare {

class Store {
 public:
  virtual ~Store() = default;

  virtual void Set(const std::string& key, const std::string& value) = 0;
  // One value for each key: an empty one, without waiting, for a key that has not been set.
  virtual std::vector<std::string> Get(std::span<const std::string> keys) = 0;
};

// The store has not been reached yet. While a job starts, that is no fault.
class StoreNotReady : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The launcher's store, if the program links one (see steptare/torch_store.h); otherwise throws
// std::invalid_argument.
std::shared_ptr<Store> DefaultStore();

namespace internal {
void SetDefaultStore(std::shared_ptr<Store> (*make)());
// Whether DefaultStore() would give one that the launcher has started.
bool LauncherHasStore();
}  // namespace internal

}  // namespace steptare
