// Charts as inline SVG, with each value in a tooltip. Colours come from the page's classes.
// Pure functions, which escape all text that they are given.
#pragma once

#include <string>
#include <vector>

namespace steptare::internal {

// A value that holds from `start` to `end`, in seconds.
struct Span {
  double start = 0;
  double end = 0;
  double value = 0;
};

struct ChartSeries {
  std::string name;
  std::string style;  // A class.
  std::vector<Span> spans;
};

struct ChartMark {
  double at = 0;
  std::string style;
  std::string tooltip;
};

struct TimeChart {
  enum class Kind {
    kLevels,  // Each value as a level over its span.
    kPoints,  // A line through the ends of the spans, on an axis that need not start at zero.
    kShares,  // Stacked to 100 %.
  };
  std::string title;
  Kind kind = Kind::kLevels;
  double from = 0;
  double to = 0;
  std::vector<ChartSeries> series;  // At least one. Shares are all over the same spans.
  std::vector<ChartMark> marks;
};

std::string Draw(const TimeChart& chart);

struct Bar {
  std::string label;
  double value = 0;
  std::string tooltip;
};

std::string DrawBars(const std::string& title, const std::vector<Bar>& bars);

}  // namespace steptare::internal
