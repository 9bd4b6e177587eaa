// A bounded table of users' names. One thread at a time adds; any thread may read.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "account/ledger/limits.h"
#include "account/ledger/parts.h"
#include "base/text/text.h"

namespace steptare::internal {

// A name as it appears in every output.
inline std::string CleanName(std::string_view name) {
  return name.empty() ? "unnamed" : ValidUtf8(name, kMaxNameBytes);
}

template <int Capacity>
class Names {
 public:
  struct Entry {
    std::string name;
    int group = 0;
    // As it was first given, so that looking it up again needs no cleaning and no allocation.
    std::string given;
  };

  int size() const { return size_.load(std::memory_order_acquire); }
  const Entry& operator[](int index) const { return entries_[index]; }

  std::optional<int> Find(std::string_view given, int group = 0) const {
    if (const auto found = Search(given, group, &Entry::given)) return found;
    return Search(CleanName(given), group, &Entry::name);
  }

  // The table must have room, and lack the name.
  int Add(std::string_view given, int group = 0) {
    const int index = size();
    entries_[index] = {CleanName(given), group, std::string(given)};
    // A fence, so that the entry is also there for one who finds its index in the ledger.
    std::atomic_thread_fence(std::memory_order_release);
    size_.store(index + 1, std::memory_order_release);
    return index;
  }
  // Empty if the name is new and the table is full.
  std::optional<int> FindOrAdd(std::string_view given) {
    const std::optional<int> found = Find(given);
    return found || size() == Capacity ? found : Add(given);
  }

 private:
  std::optional<int> Search(std::string_view text, int group, std::string Entry::* field) const {
    for (int i = 0, count = size(); i < count; ++i) {
      if (entries_[i].group == group && entries_[i].*field == text) return i;
    }
    return std::nullopt;
  }

  std::array<Entry, Capacity> entries_;
  std::atomic<int> size_{0};
};

// All that a run has named, and the scalars' latest values.
struct NameTables {
  static constexpr int kScalars = kMaxScalars + kSpareScalars;

  Names<kMaxPrefixes> prefixes;
  std::vector<std::string> in_summary;  // Of each prefix.
  Names<kMaxParts> parts;
  std::array<std::atomic<std::uint8_t>, 64> recent_parts{};  // By a hash of the name.
  Names<kMaxUnits> units;
  Names<kScalars> scalars;  // Their group is their prefix.
  std::array<std::atomic<double>, kScalars> scalar_values{};
  std::array<std::atomic<bool>, kScalars> scalars_stated{};
};

}  // namespace steptare::internal
