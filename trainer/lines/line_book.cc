#include "trainer/lines/line_book.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxWaitingSamples = 2048;

// Whether chance cannot have made `more` seconds out of `less`, with samples of `each`.
bool IsFarMore(double more, double less, double each) {
  return more - less > 3 * std::sqrt(more * each) + 2 * each;
}

}  // namespace

void LineBook::Add(Sample sample) {
  waiting_.push_back(std::move(sample));
  if (waiting_.size() < kMaxWaitingSamples) return;
  // The lightest neighbours are joined, so that all of a long wait stays covered.
  double all = 0;
  for (const Sample& each : waiting_) all += each.seconds;
  std::deque<Sample> fewer;
  for (Sample& each : waiting_) {
    if (!fewer.empty() && fewer.back().seconds + each.seconds <= 4 * all / kMaxWaitingSamples)
      fewer.back().seconds += each.seconds;
    else
      fewer.push_back(std::move(each));
  }
  waiting_ = std::move(fewer);
}

std::map<LineBook::Place, double> LineBook::TakeNewSeconds(const Snapshot& now) {
  std::map<Place, double> fresh;
  tables_.resize(std::max(tables_.size(), now.prefixes.size()));
  steps_.resize(tables_.size());
  for (std::size_t prefix = 0; prefix < now.prefixes.size(); ++prefix) {
    steps_[prefix] = now.prefixes[prefix].steps;
    for (const auto& [slot, seconds] : SecondsBySlot(now.prefixes[prefix])) {
      double& before = booked_[{prefix, slot}];
      if (seconds > before) fresh[{prefix, slot}] = seconds - std::exchange(before, seconds);
    }
  }
  return fresh;
}

// Tare is booked at once. What is pending is the latest net time.
std::vector<LineBook::Sample> LineBook::TakeBookedSamples(const Snapshot& now) {
  Duration booked_until = now.wall - now.pending;
  Duration next = now.wall;
  for (auto sample = waiting_.rbegin(); sample != waiting_.rend(); next = (sample++)->at) {
    if (sample->is_tare && sample->at > booked_until) booked_until -= next - sample->at;
  }
  std::vector<Sample> taken;
  for (Sample& sample : std::exchange(waiting_, {})) {
    if (sample.at <= (sample.is_tare ? now.wall : booked_until))
      taken.push_back(std::move(sample));
    else
      waiting_.push_back(std::move(sample));
  }
  return taken;
}

void LineBook::Charge(const Place& place, const Sample& sample, double seconds) {
  tables_.resize(std::max(tables_.size(), place.first + 1));
  tables_[place.first].Add(place.second == sample.slot
                               ? sample.key
                               : CodeStack{place.second, CodeStack::Of(sample.key).frames}.Key(),
                           {seconds, seconds * seconds});
}

void LineBook::Share(const Snapshot& now) {
  const std::vector<Sample> samples = TakeBookedSamples(now);
  std::map<Place, double> fresh = TakeNewSeconds(now);
  std::map<Place, double> sampled;
  double each = 0;
  for (const Sample& sample : samples) {
    sampled[{sample.prefix, sample.slot}] += sample.seconds;
    each += sample.seconds / static_cast<double>(samples.size());
  }
  // The share of a slot's samples whose time has gone elsewhere.
  std::map<Place, double> spare;
  for (const auto& [place, seconds] : sampled) {
    const double booked = fresh.contains(place) ? fresh[place] : 0;
    spare[place] = IsFarMore(seconds, booked, each) ? 1 - booked / seconds : 0;
  }
  for (const auto& [place, seconds] : fresh) {
    const bool borrows = IsFarMore(seconds, sampled[place], each);
    const auto weight = [&](const Sample& sample) {
      const Place own = {sample.prefix, sample.slot};
      return sample.seconds * (own == place ? 1 : borrows ? spare[own] : 0);
    };
    double all = 0;
    for (const Sample& sample : samples) all += weight(sample);
    // So long a stretch without a sample is not like the next one.
    if (all == 0 && (!borrows || samples.empty())) owed_[place] += std::min(seconds, 1.0);
    if (all == 0) continue;
    const double due = seconds + std::exchange(owed_[place], 0);
    for (const Sample& sample : samples) {
      if (const double own = weight(sample); own > 0) Charge(place, sample, due * own / all);
    }
  }
  Shrink();
}

// Each prefix may have as much as any other.
void LineBook::Shrink() {
  std::vector<StackTable*> tables;
  tables.reserve(tables_.size());
  for (StackTable& table : tables_) tables.push_back(&table);
  std::ranges::sort(tables, {}, &StackTable::bytes);
  std::size_t room = kMaxStackTextBytes;
  for (std::size_t left = tables.size(); StackTable* table : tables) {
    table->Shrink(room / left--);
    if (table->bytes() > room) *table = {};
    room -= table->bytes();
  }
}

void LineBook::Fill(Snapshot& notes) const {
  notes.prefixes.resize(std::max(notes.prefixes.size(), steps_.size()));
  for (std::size_t prefix = 0; prefix < steps_.size(); ++prefix) {
    notes.prefixes[prefix].stacks = tables_[prefix].Text();
    notes.prefixes[prefix].stack_steps = tables_[prefix].bytes() > 0 ? steps_[prefix] : 0;
  }
}

}  // namespace steptare::internal
