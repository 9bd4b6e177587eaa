// The state of a job as nested, ordered dictionaries. A StateDict is a value, but the tensors in it
// are handles: copying it copies no data. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <unordered_map>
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

  bool contains(const std::string& name) const { return positions_.contains(name); }
  size_t size() const { return positions_.size(); }
  bool empty() const { return positions_.empty(); }
  void reserve(size_t count);
  const std::vector<Entry>& entries() const { return entries_; }

  // Calls visit(name, Value&) for each value that is not a dictionary, at any depth, in order.
  template <typename Visit>
  void ForEachLeaf(const Visit& visit);

 private:
  std::vector<Entry> entries_;
  std::unordered_map<std::string, size_t> positions_;
};

struct StateDict::Entry {
  std::string name;
  Value value;
};

inline StateDict::StateDict(std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) Set(entry.name, entry.value);
}

inline void StateDict::reserve(size_t count) {
  entries_.reserve(count);
  positions_.reserve(count);
}

inline void StateDict::Set(std::string name, Value value) {
  const auto [position, added] = positions_.try_emplace(name, entries_.size());
  if (added) {
    entries_.push_back({std::move(name), std::move(value)});
  } else {
    entries_[position->second].value = std::move(value);
  }
}

inline const StateDict::Value& StateDict::at(const std::string& name) const {
  const auto position = positions_.find(name);
  if (position != positions_.end()) return entries_[position->second].value;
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
