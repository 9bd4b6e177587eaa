// A snapshot as flat keys in the Hugging Face convention, such as `train_samples_per_second`.
// Printed to a stream, it is the table of gross time, tare, net time and rates. A plain value.
#pragma once

#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "steptare/snapshot_source.h"

namespace steptare {

class Summary {
 public:
  using Values = std::map<std::string, double, std::less<>>;

  explicit Summary(Snapshot snapshot);

  // Throws std::out_of_range for a key that has no value, such as a rate with no time under it.
  double at(std::string_view key) const;
  double operator[](std::string_view key) const { return at(key); }
  bool contains(std::string_view key) const { return values_.contains(key); }
  Values::const_iterator begin() const { return values_.begin(); }
  Values::const_iterator end() const { return values_.end(); }

  const Values& values() const { return values_; }
  const Snapshot& snapshot() const { return *snapshot_; }

  // One JSON object, with values that read back exactly.
  std::string Json() const;
  std::string Table() const;

 private:
  std::shared_ptr<const Snapshot> snapshot_;
  Values values_;
};

std::ostream& operator<<(std::ostream& out, const Summary& summary);

}  // namespace steptare
