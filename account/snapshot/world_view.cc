#include "steptare/world_view.h"

#include <algorithm>
#include <utility>

namespace steptare {

int WorldView::Count(RankState state) const {
  return static_cast<int>(std::ranges::count(ranks, state, &RankView::state));
}

int WorldView::Reporting() const {
  return static_cast<int>(ranks.size()) - Count(RankState::kMissing) - Count(RankState::kDead);
}

std::vector<int> WorldView::MostDelayed(std::size_t limit) const {
  std::vector<int> delayed;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (Total(ranks[rank].lost) > Duration::zero()) delayed.push_back(rank);
  }
  const auto end = delayed.begin() + static_cast<std::ptrdiff_t>(std::min(limit, delayed.size()));
  std::ranges::partial_sort(delayed, end, {},
                            [&](int rank) { return std::pair(-Total(ranks[rank].lost), rank); });
  delayed.erase(end, delayed.end());
  return delayed;
}

}  // namespace steptare
