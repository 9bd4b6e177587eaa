// A job in one line: what the list, `top` and /api/runs show. A plain value and pure functions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/pace.h"
#include "steptare/finding.h"

namespace steptare::internal {

// One attempt's time.
struct Spell {
  UnixTime start;
  Duration wall{};
  std::optional<Cost> cost;
};

struct Overview : Pace {
  std::string id;  // Unique among the runs that are listed.
  std::string name;
  std::string user;
  // An outcome, `stalled`, `stopped`, `silent` or `damaged`; and a sentence on it.
  std::string state;
  std::string outcome;
  std::string detail;
  bool diverged = false;  // A loss is not finite.
  UnixTime start;
  UnixTime updated;
  double wall = 0;
  double repeated = 0;  // The seconds of the steps that were done again.
  std::vector<Spell> spells;
  int ranks = 1;
  std::int64_t global_step = 0;
  std::optional<std::int64_t> total_steps;
  std::vector<Finding> findings;
  std::string summary = "{}";  // As JSON.

  bool IsLive() const { return outcome == Name(Outcome::kRunning); }
  // The rate, or "no steps". Of a damaged log neither is known.
  std::string ListedRate() const;
  // Such as "120 of 500 (24 %)" and "data_wait, 1.52×".
  std::string ProgressText() const;
  std::string FindingText() const;
};

Overview OverviewOf(const Job& job);

void AppendJson(std::string& out, const Overview& run);

// The keys of `steptare report --json`.
std::map<std::string, double> ReportValues(const Job& job);

}  // namespace steptare::internal
