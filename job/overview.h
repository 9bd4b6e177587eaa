// A job in one line: what the list, `top` and /api/runs show. A plain value and pure functions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/job.h"
#include "steptare/finding.h"

namespace steptare::internal {

struct Overview {
  std::string id;  // Unique among the runs that are listed.
  std::string name;
  // An outcome, `stalled`, or `damaged`; and a sentence on it.
  std::string state;
  std::string outcome;
  std::string detail;
  UnixTime start;
  double wall = 0;
  int ranks = 1;
  // Net: over the latest steps of a running job, else over all of it.
  std::optional<double> rate;
  std::optional<double> gross_rate;
  std::string unit;
  bool in_doubt = false;
  std::int64_t global_step = 0;
  std::optional<std::int64_t> total_steps;
  std::optional<double> seconds_left;
  std::vector<Finding> findings;
  std::string summary = "{}";  // As JSON.

  bool IsLive() const { return state == "running" || state == "stalled"; }
  // Such as "1,204 tokens/s", "120 of 500 (24 %)" and "data_wait, 1.52×".
  std::string RateText() const;
  std::string ProgressText() const;
  std::string FindingText() const;
};

Overview OverviewOf(const Job& job);

// How the job ended, or where it hangs.
std::string StateText(const Job& job);

void AppendJson(std::string& out, const Overview& run);

// The keys of `steptare report --json`.
std::map<std::string, double> ReportValues(const Job& job);

}  // namespace steptare::internal
