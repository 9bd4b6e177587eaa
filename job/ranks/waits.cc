#include "job/ranks/waits.h"

#include <algorithm>

namespace steptare::internal {
namespace {

std::size_t BucketOf(Duration time) {
  return std::ranges::lower_bound(kStepBounds, time) - kStepBounds.begin();
}

// The wait of a rank with the tare `own`, put down to the causes of which `largest` has more.
TimeByCause WaitFor(const TimeByCause& largest, const TimeByCause& own) {
  TimeByCause excess{};
  for (Cause cause : kCauses) excess[cause] = std::max(largest[cause] - own[cause], Duration{});
  return Apportion(Total(largest) - Total(own), excess);
}

// The most time that the steps in one bucket can have taken.
Duration MostTimeIn(const Reading& reading, std::size_t bucket) {
  const std::int64_t count = reading.step_buckets[bucket];
  if (count == 0) return {};
  if (bucket == kStepBounds.size() || count > reading.step_sum / kStepBounds[bucket]) {
    return reading.step_sum;
  }
  return count * kStepBounds[bucket];
}

}  // namespace

TimeByCause Apportion(Duration amount, const TimeByCause& parts) {
  TimeByCause shares{};
  Duration whole = Total(parts);
  for (Cause cause : kCauses) {
    if (parts[cause] <= Duration::zero()) continue;
    shares[cause] = Duration(static_cast<std::int64_t>(static_cast<__int128>(amount.count()) *
                                                       parts[cause].count() / whole.count()));
    amount -= shares[cause];
    whole -= parts[cause];
  }
  return shares;
}

bool Waits::Add(int rank, std::int64_t step, Cause cause, Duration tare) {
  if (step <= forgotten_through_) return false;
  const auto [found, is_new] = steps_.try_emplace(step);
  Step& entry = found->second;
  if (entry.counted) Count(entry, -1);
  if (entry.counted || is_new) uncounted_.push_back(step);
  entry.counted = false;
  if (!entry.tare.contains(rank)) ++entries_;
  entry.tare[rank][cause] += tare;
  return true;
}

void Waits::Count(const Step& step, int sign) {
  const auto add = [](BySize& waits, const TimeByCause& wait, int times) {
    TimeByCause& sum = waits[BucketOf(Total(wait) / 2)];
    for (Cause cause : kCauses) sum[cause] += times * wait[cause];
  };
  const TimeByCause& largest = std::ranges::max_element(step.tare, {}, [](const auto& of_rank) {
                                 return Total(of_rank.second);
                               })->second;
  add(common_, largest, sign);
  for (const auto& [rank, own] : step.tare) {
    BySize& difference = differences_[rank];
    add(difference, largest, -sign);
    add(difference, WaitFor(largest, own), sign);
  }
}

void Waits::CountThrough(std::int64_t last) {
  std::erase_if(uncounted_, [&](std::int64_t number) {
    if (number <= forgotten_through_) return true;
    if (number > last) return false;
    Step& step = steps_.at(number);
    Count(step, 1);
    step.counted = true;
    return true;
  });
}

Waited Waits::Of(int rank, const Reading& reading) const {
  const auto difference = differences_.find(rank);
  const Duration outside = std::max(reading.Net() - reading.step_sum, Duration{});
  Waited waited;
  // From the longest waits down, each takes from the time that could have held it.
  Duration room_in_steps{};
  Duration steps_left = std::min(reading.step_sum, reading.Net());
  for (std::size_t bucket = common_.size(); bucket-- > 0;) {
    room_in_steps = std::min(room_in_steps + MostTimeIn(reading, bucket), steps_left);
    TimeByCause waits = common_[bucket];
    if (difference != differences_.end()) {
      for (Cause cause : kCauses) waits[cause] += difference->second[bucket][cause];
    }
    const Duration wanted = Total(waits);
    if (wanted == Duration::zero()) continue;
    const Duration in_steps = std::min(wanted, room_in_steps);
    const Duration beside = bucket > BucketOf(outside)
                                ? Duration{}
                                : std::min(wanted - in_steps, outside - waited.outside_steps);
    room_in_steps -= in_steps;
    steps_left -= in_steps;
    waited.outside_steps += beside;
    const TimeByCause shares = Apportion(in_steps + beside, waits);
    for (Cause cause : kCauses) waited.time[cause] += shares[cause];
  }
  return waited;
}

void Waits::Shrink(std::size_t entries) {
  while (entries_ > entries) {
    const auto oldest = steps_.begin();
    if (!oldest->second.counted) Count(oldest->second, 1);
    forgotten_through_ = oldest->first;
    entries_ -= oldest->second.tare.size();
    steps_.erase(oldest);
  }
}

}  // namespace steptare::internal
