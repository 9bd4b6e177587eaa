#include "trainer/inference/purposes.h"

#include <algorithm>
#include <utility>

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxSites = 4096;
constexpr std::size_t kMaxPrints = 1 << 16;
constexpr std::size_t kMaxRowsOfACall = 4096;
constexpr std::size_t kRowsOfADigest = 8;
// Calls before so many steps in a row are a habit, which ends after so many steps without.
constexpr std::int64_t kHabit = 3;
constexpr std::int64_t kHabitEnds = 8;
// No method trains on each generated text so many times.
constexpr double kMostReuse = 64;

std::uint64_t IdentityOf(const ModelCall& call) {
  const std::uint64_t print = call.rows.Print(0, call.rows.bytes);
  return print != 0 || call.input == 0 ? print : Mixed(1, call.input) | 1;
}

bool IsSet(unsigned traits, unsigned all) { return (traits & all) == all; }

}  // namespace

Purpose Purposes::Of(const ModelCall& call, std::int64_t steps) {
  const auto found = sites_.find(call.site);
  if (found == sites_.end()) return Purpose::kOpen;
  Site& site = found->second;
  if (site.by_habit && steps > site.last_step + kHabitEnds) {
    site.purpose = Purpose::kOpen;
    site.by_habit = false;
  }
  return site.purpose;
}

Purpose Purposes::Known(std::int64_t site) const {
  const auto found = sites_.find(site);
  return found == sites_.end() ? Purpose::kEvaluates : found->second.purpose;
}

void Purposes::Forget(std::int64_t site) {
  std::erase_if(listed_, [&](const Site& each) { return each.place == site; });
  sites_.erase(site);
  leaders_calls_ = 0;
}

bool Purposes::StaysInStep(const ModelCall& call, std::int64_t steps) const {
  const auto found = sites_.find(call.site);
  return found != sites_.end() && !found->second.is_held && found->second.last_step + 1 >= steps;
}

void Purposes::See(const ModelCall& call, std::int64_t steps, bool held) {
  if (sites_.size() == kMaxSites && !sites_.contains(call.site)) {
    std::erase_if(sites_, [](const auto& site) { return !site.second.is_listed; });
    if (sites_.size() == kMaxSites) return;
  }
  const auto [found, is_new] =
      sites_.try_emplace(call.site, Site{.place = call.site, .first_step = steps});
  Site& site = found->second;
  if (!std::exchange(site.is_listed, true)) listed_.emplace_back(site);
  site.is_held = site.is_held || held;
  if (site.last_step != steps) {
    site.steps_in_a_row = site.last_step + 1 == steps ? site.steps_in_a_row + 1 : 1;
    site.steps_between = is_new ? 0 : steps - site.last_step;
    site.last_step = steps;
  }

  Stretch& now = site.now;
  const std::uint64_t input = IdentityOf(call);
  const double length = call.load.length();
  if (now.calls++ == 0) {
    now.digest = 1;
    now.first_input = input;
    now.began = call.began;
    site.rows = 0;
  } else if (IsNextToken(site.length, length)) {
    site.generates = true;
  }
  now.digest = input == 0 || now.digest == 0 ? 0 : Mixed(now.digest, input) | 1;
  // Two draws from a small memory may well begin alike.
  for (std::size_t row = 1; now.digest != 0 && row < std::min(call.rows.count, kRowsOfADigest);
       ++row)
    now.digest = Mixed(now.digest, call.rows.Print(row, call.rows.bytes)) | 1;
  now.varies = now.varies || input != now.first_input;
  now.was_trained_on = now.was_trained_on || (input != 0 && SlotOf(input) == input);
  now.last_input = call.input;
  now.latest = call.began;
  site.traits = call.traits;
  site.length = length;
  site.rows = std::max(site.rows, call.load.samples());

  if (leaders_calls_ == 0 || leader_ == call.site ||
      (site.purpose > Purpose::kOpen && now.calls >= sites_[leader_].now.calls)) {
    leader_ = call.site;
    leaders_calls_ += 1;
  }
  now.run = std::exchange(now.leaders_call, leaders_calls_) == leaders_calls_ ? now.run + 1 : 1;
  now.longest_run = std::max(now.longest_run, now.run);
  now.leader = leader_;
  if (site.purpose == Purpose::kOpen || site.purpose == Purpose::kUnclear) KeepRows(site, call);
}

// A generated text is known by its longest beginning.
void Purposes::KeepRows(Site& site, const ModelCall& call) {
  const Rows& rows = call.rows;
  if (rows.bytes > site.row_bytes || site.prints.size() >= kMaxPrints) {
    site.prints.clear();
    site.row_bytes = rows.bytes;
  }
  if (rows.bytes != site.row_bytes) return;
  for (std::size_t row = 0; row < std::min(rows.count, kMaxRowsOfACall); ++row) {
    const std::uint64_t print = rows.Print(row, rows.bytes);
    if (print == 0) continue;
    site.prints.insert(print);
    site.now.was_trained_on = site.now.was_trained_on || SlotOf(print) == print;
  }
}

void Purposes::End(std::int64_t site, Time at) {
  if (const auto found = sites_.find(site); found != sites_.end() && found->second.now.calls > 0)
    found->second.now.latest = at;
}

bool Purposes::Generates() const {
  return std::ranges::any_of(listed_, [](const Site& site) { return site.generates; });
}

void Purposes::SeeTrained(const ModelCall& call) {
  if (const std::uint64_t input = IdentityOf(call); input != 0) SlotOf(input) = input;
  for (Site& site : listed_) {
    if (site.prints.empty()) continue;
    const Rows rows = site.length > 0 ? call.rows : call.rows.Cut(site.row_bytes);
    const std::size_t looked_at = std::min(rows.count, kMaxRowsOfACall);
    double found = 0;
    for (std::size_t row = 0; row < looked_at; ++row)
      found += static_cast<double>(site.prints.count(rows.Print(row, site.row_bytes)));
    if (found > 0) site.matches = std::max(site.matches, found / static_cast<double>(looked_at));
  }
}

std::int64_t Purposes::MostCalls() const {
  std::int64_t most = 0;
  for (const Site& site : listed_) most = std::max(most, site.now.calls);
  return most;
}

Purposes::Verdict Purposes::Judge(const Sequel& sequel) {
  Verdict verdict;
  if (listed_.empty()) return verdict;
  const auto feeds = [](const Site& site) {
    return site.purpose == Purpose::kFeeds && site.now.calls > 0 &&
           IsSet(site.traits, ModelCall::kTrained);
  };
  // What the inputs show comes first, since the rest may go by it.
  for (Site& site : listed_) {
    const Purpose shown = Decide(site, sequel, /*beside_feeding=*/false);
    if (shown == Purpose::kFeeds && site.purpose != Purpose::kEvaluates) site.purpose = shown;
  }
  const bool beside_feeding = std::ranges::any_of(listed_, feeds);
  for (Site& site : listed_) {
    const Purpose before = std::exchange(site.purpose, Decide(site, sequel, beside_feeding));
    const Time span = site.now.latest - site.now.began;
    if (before == Purpose::kEvaluates)
      site.as_evaluation = span + (site.steps_in_a_row > 1 ? site.as_evaluation : 0);
    if (before == Purpose::kOpen && !site.is_held && sequel.steps > 0) site.as_training += span;
    if (site.purpose > Purpose::kOpen) verdict.mistaken += std::exchange(site.as_evaluation, 0);
    if (site.purpose == Purpose::kEvaluates) verdict.mistaken += std::exchange(site.as_training, 0);
  }
  for (Site& site : listed_) {
    const auto led_by = sites_.find(site.now.leader);
    const Site& leader = site.now.calls > 0 && led_by != sites_.end() ? led_by->second : site;
    if (site.now.longest_run < kRollout && site.rows <= leader.rows && leader.now.calls > 0 &&
        leader.purpose > std::max(site.purpose, Purpose::kOpen) && site.before.calls == 0) {
      site.purpose = leader.purpose;
      site.by_habit = leader.by_habit;
    }
    verdict.any_feeds = verdict.any_feeds || site.purpose > Purpose::kOpen;
  }
  for (Site& site : listed_) {
    site.is_held = site.is_held && site.purpose == Purpose::kOpen;
    if (site.now.calls > 0) site.before = std::exchange(site.now, {});
    site.is_listed =
        site.purpose == Purpose::kOpen ||
        (site.purpose == Purpose::kUnclear && sequel.steps <= site.last_step + kHabitEnds);
    if (!site.is_listed && !site.prints.empty()) site.prints = {};
  }
  std::erase_if(listed_, [](const Site& site) { return !site.is_listed; });
  leaders_calls_ = 0;
  return verdict;
}

Purpose Purposes::Decide(Site& site, const Sequel& sequel, bool beside_feeding) {
  const Stretch& now = site.now.calls > 0 ? site.now : site.before;
  const bool is_declared = IsSet(site.traits, ModelCall::kTrained | ModelCall::kEvalMode);
  const bool on_the_batch = now.last_input != 0 && now.last_input == sequel.input;
  if (IsSet(site.traits, ModelCall::kScores)) return Purpose::kEvaluates;
  if (!is_declared && on_the_batch) return Purpose::kFeeds;
  // One input over and over is no set of held-out data.
  const bool repeats = site.now.digest != 0 && site.now.digest == site.before.digest &&
                       (now.varies || (now.calls < kRollout && site.rows > 1));
  if (repeats && (site.by_habit || site.purpose != Purpose::kFeeds)) {
    site.by_habit = false;
    return Purpose::kEvaluates;
  }
  if (site.purpose == Purpose::kFeeds) return Purpose::kFeeds;
  const bool is_small = site.rows < sequel.rows && site.length == 0;
  if (!now.was_trained_on && (site.length == 0 || site.generates) &&
      site.matches > (is_small && !sequel.from_loader ? 0 : 0.5)) {
    site.by_habit = false;
    return Purpose::kFeeds;
  }
  const bool is_a_test =
      is_declared || now.calls >= kRollout || site.rows > sequel.rows;  // And no target.
  if (now.was_trained_on && !is_small && is_a_test && !on_the_batch) return Purpose::kEvaluates;
  if (now.was_trained_on && on_the_batch && site.matches == 0) return Purpose::kEvaluates;
  if (site.now.calls > 0 && sequel.took_batch == site.place && (sequel.steps == 0 || on_the_batch))
    return Purpose::kFeeds;
  if (now.calls < kRollout && site.rows == sequel.rows && sequel.fetched &&
      *sequel.fetched <= site.now.began && site.now.calls > 0)
    return Purpose::kFeeds;
  return DecideByRhythm(site, sequel, beside_feeding);
}

// Where the inputs show nothing: an update needs what comes before each, and what came before the
// first. It does not need what it has done without.
Purpose Purposes::DecideByRhythm(Site& site, const Sequel& sequel, bool beside_feeding) {
  const Stretch& now = site.now.calls > 0 ? site.now : site.before;
  const bool is_own = IsSet(site.traits, ModelCall::kTrained);
  const bool is_declared = is_own && IsSet(site.traits, ModelCall::kEvalMode);
  const bool acts = site.generates || (site.rows < sequel.rows && site.length == 0);
  if (site.steps_in_a_row >= kHabit && site.now.calls > 0) {
    site.by_habit = true;
    const bool is_of_the_step = acts || !is_own || (!is_declared && site.rows == sequel.rows);
    return is_of_the_step ? Purpose::kFeeds : Purpose::kUnclear;
  }
  const bool is_too_little =
      site.generates &&
      static_cast<double>(site.steps_between) * sequel.rows > kMostReuse * site.rows;
  if (site.purpose == Purpose::kEvaluates || is_too_little) return Purpose::kEvaluates;
  if (site.purpose == Purpose::kUnclear) return Purpose::kUnclear;
  const bool may_roll_out = acts && !sequel.from_loader && !beside_feeding;
  if (may_roll_out && site.first_step == 0 && now.calls >= kRollout) return Purpose::kUnclear;
  const bool is_read = !site.prints.empty();
  if (sequel.steps <= site.last_step + (may_roll_out && is_read ? kHabit : 0))
    return Purpose::kOpen;
  if (may_roll_out && is_declared && !site.generates && site.first_step > 0 && site.row_bytes == 0)
    return Purpose::kUnclear;
  const bool is_like_a_target = !is_declared && now.calls < kRollout && site.rows == sequel.rows;
  return is_like_a_target && site.first_step > 0 ? Purpose::kUnclear : Purpose::kEvaluates;
}

void Purposes::DropSince(Time since) {
  std::erase_if(listed_, [&](const Site& site) {
    const bool is_dropped = site.purpose == Purpose::kOpen && !site.is_held && site.now.calls > 0 &&
                            site.now.latest > since;
    if (is_dropped) sites_.erase(sites_.find(site.place));
    return is_dropped;
  });
  leaders_calls_ = 0;
}

void Purposes::Forget() {
  for (Site& site : std::exchange(listed_, {})) {
    site.is_held = site.is_listed = false;
    site.now = {};
    site.prints = {};
  }
  leaders_calls_ = 0;
}

}  // namespace steptare::internal
