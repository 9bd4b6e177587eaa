// Packs buffers into slabs whose sizes are powers of two. Torch rounds each page-locked allocation
// up to such a size, so one allocation for each tensor could lock twice the state.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace steptare {

struct SlabPlan {
  struct Place {
    size_t slab;
    size_t offset;
  };
  std::vector<size_t> slabs;                 // Their sizes, which add up to at most the limit.
  std::vector<std::optional<Place>> places;  // One for each buffer; empty if it did not fit.
};

SlabPlan PlanSlabs(const std::vector<size_t>& buffers, size_t limit);

}  // namespace steptare
