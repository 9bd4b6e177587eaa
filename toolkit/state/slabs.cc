#include "toolkit/state/slabs.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

namespace steptare {

SlabPlan PlanSlabs(const std::vector<size_t>& buffers, size_t limit) {
  constexpr size_t kAlignment = 64;
  const auto padded = [&](size_t i) {
    return (buffers[i] + kAlignment - 1) / kAlignment * kAlignment;
  };
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, padded);
  size_t remaining = 0;
  for (const size_t i : order) remaining += padded(i);

  SlabPlan plan;
  plan.places.resize(buffers.size());
  std::vector<size_t> used;
  for (const size_t i : order) {
    const size_t size = padded(i);
    size_t slab = 0;
    while (slab < used.size() && plan.slabs[slab] - used[slab] < size) ++slab;
    if (slab == used.size() && std::bit_ceil(size) <= limit) {
      plan.slabs.push_back(
          std::max(std::bit_ceil(size), std::bit_floor(std::min(remaining, limit))));
      used.push_back(0);
      limit -= plan.slabs.back();
    }
    if (slab < used.size()) {
      plan.places[i] = {slab, used[slab]};
      used[slab] += size;
    }
    remaining -= size;
  }
  return plan;
}

}  // namespace steptare
