// What each module of a model holds and runs. Plain values, which the pass TakeCensus fills.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <string>
#include <vector>

namespace steptare {

// A module's own share, without that of its children, so that the rows add up to the model.
struct CensusRow {
  std::string name;
  std::string type;
  int64_t nodes = 0;
  // The nodes that compute, such as aten::linear, by kind: all but TorchScript's own prim:: nodes.
  std::map<std::string, int64_t> operators;
  // In elements. A tied parameter counts for the first module that has it.
  int64_t parameters = 0;
  int64_t trainable = 0;

  CensusRow& operator+=(const CensusRow& other);
};

struct Census {
  std::vector<CensusRow> rows;  // One for each module, parents first.

  CensusRow Total() const;
  // The census with each module more than `depth` names below the root added to its ancestor.
  Census Collapsed(size_t depth) const;
};

// A table, with a last line for the total.
std::ostream& operator<<(std::ostream& out, const Census& census);

}  // namespace steptare
