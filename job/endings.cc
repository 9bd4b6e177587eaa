#include "job/endings.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/text/format.h"
#include "base/text/wording.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxStretchesListed = 16;
constexpr std::size_t kMaxGroups = 6;

// Ranks that stand at the same line, and have entered as many collectives.
struct AlikeRanks {
  std::vector<int> ranks;
  const RankView* first = nullptr;

  bool Waits() const { return first->wait && first->wait->in_collective; }
  std::string ProcessGroup() const { return first->wait ? first->wait->group : ""; }
  std::int64_t Collectives() const {
    return first->wait ? first->wait->collectives.value_or(0) : 0;
  }
};

std::string GroupText(const AlikeRanks& group, bool is_odd, std::int64_t behind,
                      const std::string& training_prefix) {
  const bool one = group.ranks.size() == 1;
  std::string text =
      is_odd || one ? RanksText(group.ranks) : Count(std::ssize(group.ranks), "rank");
  const RankView& rank = *group.first;
  const Wait wait = rank.wait.value_or(Wait());
  const std::string at = wait.where.empty() ? "" : " at " + wait.where;
  if (rank.stopped) return text + (one ? " is" : " are") + " stopped by a signal" + at;
  // An exception gives only a line.
  if (wait.category.empty()) {
    if (rank.state == RankState::kDead || rank.state == RankState::kMissing)
      return text + (one ? " is" : " are") + " silent: stopped, killed or cut off";
    return text + (one ? " has" : " have") +
           " ended: " + OutcomeText(rank.outcome, rank.cause, "") + at;
  }
  if (group.Waits()) {
    text +=
        (one ? " waits in " : " wait in ") + (wait.call.empty() ? "a collective" : wait.call) + at;
  } else {
    const std::string& doing = wait.part.empty() ? wait.category : wait.part;
    const bool is_aside = wait.prefix != training_prefix && wait.prefix != kNoPrefix;
    text += (one ? " is in " : " are in ") +
            (is_aside ? Format("{} ({})", wait.prefix, doing) : doing) + at;
  }
  return behind > 0 ? Format("{}, {} behind", text, Count(behind, "collective")) : text;
}

}  // namespace

std::string CauseText(const std::string& cause, const std::string& message) {
  const std::string line = ValidUtf8(message.substr(0, message.find('\n')), 240);
  const std::string why = cause + (cause.empty() || line.empty() ? "" : ": ") + line;
  return why.empty() ? "" : " (" + why + ")";
}

std::string OutcomeText(Outcome outcome, const std::string& cause, const std::string& message) {
  return std::string(Name(outcome)) + CauseText(cause, message);
}

std::string PlaceText(const Wait& wait) {
  std::string text = "in " + wait.category;
  if (!wait.part.empty()) text += " (" + wait.part + ")";
  text += wait.prefix == kNoPrefix ? ", outside every phase," : " of " + wait.prefix;
  if (!wait.where.empty()) return text + " at " + wait.where;
  return text.ends_with(',') ? text.substr(0, text.size() - 1) : text;
}

std::string RanksText(const std::vector<int>& ranks) {
  std::string list;
  std::size_t stretches = 0;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const int first = ranks[i];
    while (i + 1 < ranks.size() && ranks[i + 1] == ranks[i] + 1) ++i;
    if (++stretches > kMaxStretchesListed) continue;
    list += (list.empty() ? "" : ", ") + std::to_string(first);
    if (ranks[i] > first) list += "-" + std::to_string(ranks[i]);
  }
  if (stretches > kMaxStretchesListed) list += Format(", ... ({} in all)", ranks.size());
  return (ranks.size() == 1 ? "rank " : "ranks ") + list;
}

std::string StalledRanksText(const WorldView& world) {
  if (std::ranges::none_of(world.ranks, &RankView::stalled)) return "";
  std::map<std::tuple<std::string, std::string, std::int64_t, bool, Outcome>, AlikeRanks> by_place;
  for (int number = 0; number < std::ssize(world.ranks); ++number) {
    const RankView& rank = world.ranks[number];
    // One that reports and has not stood still for long has nothing to tell yet.
    const bool is_going =
        rank.state == RankState::kReporting || rank.state == RankState::kRestarted;
    if (!rank.wait && is_going && !rank.stopped) continue;
    const Wait wait = rank.wait.value_or(Wait());
    AlikeRanks& group = by_place[{wait.prefix + wait.category + wait.part + wait.group, wait.where,
                                  wait.collectives.value_or(0), rank.stopped,
                                  wait.category.empty() ? rank.outcome : Outcome::kRunning}];
    group.ranks.push_back(number);
    group.first = &rank;
  }
  std::vector<AlikeRanks> groups;
  std::map<std::string, std::int64_t> furthest;  // By process group.
  for (auto& [place, group] : by_place) {
    furthest[group.ProcessGroup()] = std::max(furthest[group.ProcessGroup()], group.Collectives());
    groups.push_back(std::move(group));
  }
  // The likeliest culprit first: who is in no collective, and then who is in the smaller group.
  std::ranges::stable_sort(groups, {}, [](const AlikeRanks& group) {
    return std::tuple(group.Waits() && !group.first->stopped, group.ranks.size(),
                      group.Collectives());
  });
  std::string text;
  for (std::size_t i = 0; i < std::min(groups.size(), kMaxGroups); ++i) {
    const AlikeRanks& group = groups[i];
    const std::int64_t behind = group.Waits() && group.Collectives() > 0
                                    ? furthest[group.ProcessGroup()] - group.Collectives()
                                    : 0;
    text += (i > 0 ? "; " : "") + GroupText(group, i + 1 < groups.size() || !group.Waits(), behind,
                                            world.job.global_step_prefix);
  }
  if (groups.size() == 1 && groups[0].Waits() && groups[0].ranks.size() == world.ranks.size()) {
    text +=
        groups[0].first->wait.value_or(Wait()).only_queued
            ? ": all have queued as many collectives, so a device may hang, or communication itself"
            : ": none is behind, so the stall is in communication itself";
  }
  return groups.size() > kMaxGroups ? text + "; and others" : text;
}

std::string StallText(const Snapshot& job) {
  if (!job.stalled) return "";
  const std::string ranks = job.world != nullptr ? StalledRanksText(*job.world) : "";
  const std::string lead = "Stalled" + (job.wait ? " for " + ShortTime(job.wait->waited) : "");
  if (!ranks.empty()) return Format("{}: {}.", lead, ranks);
  return lead + (job.wait ? " " + PlaceText(*job.wait) : "") + ".";
}

}  // namespace steptare::internal
