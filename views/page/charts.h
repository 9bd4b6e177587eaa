// The sections of a run's page that have a chart. Each is empty if there is nothing to draw.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "job/job.h"
#include "views/page/chart.h"

namespace steptare::internal {

class Charts {
 public:
  // Of the latest `range` seconds, or of all. The job must outlive this.
  Charts(const Job& job, std::optional<double> range);

  std::string Rate() const;
  std::string Time() const;
  std::string StepParts() const;
  std::string StepTimes() const;
  std::string Resources() const;
  std::string Scalars() const;

  std::vector<Span> Rates(const Measure& measure, Basis basis) const;
  std::vector<Span> Scalar(const std::string& prefix, const std::string& name) const;

 private:
  using Amounts = std::function<std::vector<double>(const Snapshot&)>;

  TimeChart NewChart(std::string title, TimeChart::Kind kind) const;
  // Calls `visit(start, end, the reading before or null, the reading)` on each in the range.
  template <typename Visit>
  void ForEachReading(const Visit& visit) const;
  // `chart` has a series for each of the seconds that `of` gives.
  std::string Shares(TimeChart chart, bool has_outside, const Amounts& of) const;

  const Job& job_;
  const PrefixTotals* main_;
  double from_;
};

}  // namespace steptare::internal
