// The state of a job as nested, ordered dictionaries. A StateDict is a value, but the tensors in it
// are handles: copying it copies no data. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "steptare/shard.h"

namespace steptare {

class StateDict {
 public:
  using Value = std::variant<at::Tensor, DistributedTensor, Shard, StateDict, int64_t, double, bool,
                             std::string>;
  struct Entry;

  StateDict() = default;
  StateDict(std::initializer_list<Entry> entries);

  // Adds a value, or replaces the one of that name.
  void Set(std::string name, Value value);

  // Throws std::invalid_argument if the name is missing or holds another type.
  template <typename T>
  const T& Get(const std::string& name) const;
  const Value& at(const std::string& name) const;

  bool contains(const std::string& name) const;
  size_t size() const;
  bool empty() const { return slots_.empty(); }
  const std::vector<Entry>& entries() const { return entries_; }

  // Calls visit(name, Value&) for each value that is not a dictionary, at any depth, in order.
  template <typename Visit>
  void ForEachLeaf(const Visit& visit);

 private:
  size_t Slot(const std::string& name) const;

  std::vector<Entry> entries_;
  // An open-addressed table of positions from 1. A save copies the dictionary while the loop waits,
  // and a std::unordered_map would allocate twice more for each name.
  std::vector<uint32_t> slots_;
};

struct StateDict::Entry {
  std::string name;
  Value value;
};

inline StateDict::StateDict(std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) Set(entry.name, entry.value);
}

inline size_t StateDict::Slot(const std::string& name) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string>()(name) & mask;
  while (slots_[slot] != 0 && entries_[slots_[slot] - 1].name != name) slot = (slot + 1) & mask;
  return slot;
}

inline bool StateDict::contains(const std::string& name) const {
  return !slots_.empty() && slots_[Slot(name)] != 0;
}

inline size_t StateDict::size() const { return entries_.size(); }

inline void StateDict::Set(std::string name, Value value) {
  if (2 * size() >= slots_.size()) {
    slots_.assign(slots_.empty() ? 8 : 2 * slots_.size(), 0);
    for (size_t i = 0; i < size(); ++i) slots_[Slot(entries_[i].name)] = i + 1;
  }
  uint32_t& position = slots_[Slot(name)];
  if (position == 0) {
    entries_.push_back({std::move(name), std::move(value)});
    position = size();
  } else {
    entries_[position - 1].value = std::move(value);
  }
}

inline const StateDict::Value& StateDict::at(const std::string& name) const {
  if (contains(name)) return entries_[slots_[Slot(name)] - 1].value;
  constexpr size_t kShown = 5;
  std::string names;
  for (size_t i = 0; i < size() && i < kShown; ++i) names += (i ? ", " : "") + entries_[i].name;
  throw std::invalid_argument("the state has no entry '" + name + "'; it has " +
                              (empty() ? "none" : names) + (size() > kShown ? ", ..." : ""));
}

template <typename T>
const T& StateDict::Get(const std::string& name) const {
  const Value& value = at(name);
  if (const T* held = std::get_if<T>(&value)) return *held;
  constexpr const char* kKinds[] = {"a tensor",   "a distributed tensor",
                                    "a shard",    "a dictionary",
                                    "an int64_t", "a double",
                                    "a bool",     "a string"};
  throw std::invalid_argument("the state's entry '" + name + "' is " + kKinds[value.index()] +
                              ", not the type asked for");
}

template <typename Visit>
void StateDict::ForEachLeaf(const Visit& visit) {
  for (Entry& entry : entries_) {
    if (auto* nested = std::get_if<StateDict>(&entry.value)) {
      nested->ForEachLeaf(visit);
    } else {
      visit(std::as_const(entry.name), entry.value);
    }
  }
}

}  // namespace steptare
