#include "job/compile_tally.h"

#include <algorithm>
#include <tuple>

namespace steptare::internal {
namespace {

constexpr std::size_t kListed = 10;
constexpr std::size_t kMaxReasons = 1000;

}  // namespace

void CompileTally::Add(const TareRecord& record, int attempt, int rank) {
  const TareEvent& event = record.event;
  if (record.pieces > 1) summed_pieces_ += record.pieces;
  if (record.pieces > 1 || event.category != Category::kCompile) return;
  const auto open = open_.find(rank);
  if (event.continued && open != open_.end()) {
    TareEvent& whole = open->second.event;
    whole.duration = std::min(whole.duration + event.duration, kLongestTime);
    if (whole.details == CompileDetails{}) whole.details = event.details;
    return;
  }
  if (open != open_.end()) Close(open->second);
  open_[rank] = {event, attempt, rank};
}

void CompileTally::EndAttempt() {
  for (auto& [rank, compile] : open_) Close(compile);
  open_.clear();
}

void CompileTally::Close(Compile& compile) {
  const TareEvent& event = compile.event;
  const std::string& reason = event.details.reason;
  if (event.step > 1 && !reason.empty() &&
      (reasons_.size() < kMaxReasons || reasons_.contains(reason))) {
    ++reasons_[reason];
  }
  if (costliest_.size() == kListed && event.duration <= costliest_.back().event.duration) return;
  const auto key = [](const Compile& of) {
    return std::tie(of.attempt, of.event.step, of.event.prefix, of.event.backend,
                    of.event.details.function);
  };
  const auto twin = std::ranges::find_if(costliest_, [&](const Compile& other) {
    return other.rank != compile.rank && key(other) == key(compile);
  });
  if (twin != costliest_.end()) {
    if (twin->event.duration >= event.duration) return;
    costliest_.erase(twin);
  }
  const auto place = std::ranges::find_if(
      costliest_, [&](const Compile& other) { return other.event.duration < event.duration; });
  costliest_.insert(place, std::move(compile));
  if (costliest_.size() > kListed) costliest_.pop_back();
}

std::string CompileTally::CommonestReason() const {
  const auto most = std::ranges::max_element(reasons_, {}, [](auto& of) { return of.second; });
  return most == reasons_.end() ? "" : most->first;
}

}  // namespace steptare::internal
