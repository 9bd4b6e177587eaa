#include "views/page/chart.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text/format.h"
#include "base/text/wording.h"
#include "views/page/html.h"

namespace steptare::internal {
namespace {

constexpr double kHeight = 200;
constexpr double kTop = 12;
constexpr double kBottom = kHeight - 24;

std::string Tip(const std::string& tooltip) {
  return tooltip.empty() ? "/>" : "><title>" + Html(tooltip) + "</title></rect>";
}

// Across, all is in percent, so that a chart fits any width with its text at one size.
std::string Box(double left, double top, double right, double bottom, const std::string& style,
                const std::string& tooltip = "") {
  return Format(R"(<rect class="{}" x="{:.2f}%" y="{:.1f}" width="{:.2f}%" height="{:.1f}"{})",
                style, left, top, std::max(right - left, 0.0), std::max(bottom - top, 0.0),
                Tip(tooltip));
}

std::string Label(double x, double y, const char* style, const std::string& text) {
  return Format(R"(<text x="{:.2f}%" y="{:.1f}" class="{}">{}</text>)", x, y, style, Html(text));
}

std::string Open(const std::string& title) {
  return Format(R"(<svg class="chart" role="img" aria-label="{}" height="{:.1f}">)", Html(title),
                kHeight);
}

// 1, 2 or 5 times a power of ten, and at least `least`.
double RoundStep(double least) {
  const double decade = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (decade * factor >= least) return decade * factor;
  }
  return decade * 10;
}

std::string Compact(double value) {
  for (const auto& [unit, name] :
       {std::pair(1e15, "P"), {1e12, "T"}, {1e9, "G"}, {1e6, "M"}, {1e3, "k"}}) {
    if (std::abs(value) >= unit && std::abs(value) < 1e3 * unit)
      return Rounded(value / unit) + name;
  }
  return Rounded(value);
}

// The vertical axis, with round ends.
class Scale {
 public:
  Scale(double least, double most) {
    const double size = std::max({std::abs(least), std::abs(most), 1e-30});
    step_ = RoundStep(std::max(most - least, size / 50) / 5);
    first_ = std::floor(least / step_);
    steps_ = std::max(1.0, std::ceil(most / step_) - first_);
  }

  double operator()(double value) const {
    return kBottom - (value / step_ - first_) / steps_ * (kBottom - kTop);
  }

  std::string Grid(const char* unit = "") const {
    std::string out;
    for (int i = 0; i <= steps_; ++i) {
      const double value = (first_ + i) * step_;
      const double y = (*this)(value);
      out += Box(0, y - 0.5, 100, y + 0.5, "grid");
      out += Label(0, y + 4, "y", Compact(value) + unit);
    }
    return out;
  }

 private:
  double step_;
  double first_;
  double steps_;
};

// Leaves out what is not finite, or so large that the axis could not be computed.
bool Drawable(const Span& span) { return std::abs(span.value) < 1e300; }

Scale ScaleOf(const TimeChart& chart) {
  if (chart.kind == TimeChart::Kind::kShares) return {0, 100};
  double least = std::numeric_limits<double>::infinity();
  double most = -least;
  for (const ChartSeries& series : chart.series) {
    for (const Span& span : series.spans) {
      if (!Drawable(span)) continue;
      least = std::min(least, span.value);
      most = std::max(most, span.value);
    }
  }
  if (least > most) return {0, 1};
  return {chart.kind == TimeChart::Kind::kPoints ? least : 0, most};
}

class Plot {
 public:
  explicit Plot(const TimeChart& chart)
      : chart_(chart), seconds_(std::max(chart.to - chart.from, 1e-9)), y_(ScaleOf(chart)) {}

  std::string Draw() const {
    const bool shares = chart_.kind == TimeChart::Kind::kShares;
    std::string out = Open(chart_.title);
    out += y_.Grid(shares ? " %" : "") + TimeAxis();
    if (shares) {
      out += Stacks();
    } else {
      out += R"(<svg viewBox="0 0 1000 )" + Fixed(kHeight, 0) + R"(" preserveAspectRatio="none">)";
      for (const ChartSeries& series : chart_.series) out += Line(series);
      out += "</svg>";
    }
    out += Tooltips();
    for (const ChartMark& mark : chart_.marks) {
      if (mark.at < chart_.from) continue;
      const double top = mark.style == "restart" || mark.style == "stall" ? kTop : kBottom - 12;
      out += Format(R"(<rect class="{}" x="{:.2f}%" y="{:.1f}" width="2.5" height="{:.1f}"{})",
                    mark.style, X(mark.at), top, kBottom - top, Tip(mark.tooltip));
    }
    return out + "</svg>";
  }

 private:
  double X(double seconds) const {
    return 100 * std::clamp((seconds - chart_.from) / seconds_, 0.0, 1.0);
  }

  std::string TimeAxis() const {
    const auto [unit, name] = seconds_ >= 3 * 3600 ? std::pair(3600.0, " h")
                              : seconds_ >= 300    ? std::pair(60.0, " min")
                                                   : std::pair(1.0, " s");
    const double step = RoundStep(seconds_ / unit / 6);
    const double first = std::ceil(chart_.from / unit / step);
    std::string out;
    for (int i = 0; i < 8 && (first + i) * step * unit <= chart_.to; ++i) {
      const double at = (first + i) * step;
      out += Label(X(at * unit), kBottom + 17, "x", Rounded(at) + name);
    }
    return out;
  }

  std::string Line(const ChartSeries& series) const {
    std::string path;
    const Span* before = nullptr;
    const auto go = [&](bool draw, double seconds, double value) {
      path += (draw ? "L" : "M") + Fixed(10 * X(seconds), 1) + " " + Fixed(y_(value), 1);
    };
    for (const Span& span : series.spans) {
      if (!Drawable(span)) continue;
      const bool joined = before != nullptr && before->end == span.start;
      if (chart_.kind == TimeChart::Kind::kLevels) {
        go(joined, span.start, span.value);
      } else if (!joined) {
        go(false, span.end, span.value);
      }
      go(true, span.end, span.value);
      before = &span;
    }
    return Format("<path class=\"line {}\" d=\"{}\"/>", series.style, path);
  }

  std::string Stacks() const {
    std::string out;
    for (std::size_t i = 0; i < chart_.series.front().spans.size(); ++i) {
      double below = 0;
      for (const ChartSeries& series : chart_.series) {
        const Span& span = series.spans[i];
        const double above = below + 100 * span.value;
        if (span.value > 0) {
          out += Box(X(span.start), y_(above), X(span.end) + 0.01, y_(below), series.style);
        }
        below = above;
      }
    }
    return out;
  }

  std::string Tooltips() const {
    const bool shares = chart_.kind == TimeChart::Kind::kShares;
    std::string out;
    for (std::size_t i = 0; i < chart_.series.front().spans.size(); ++i) {
      const Span& span = chart_.series.front().spans[i];
      std::string text = ShortTime(span.start) + " to " + ShortTime(span.end);
      for (const ChartSeries& series : chart_.series) {
        const double middle = (span.start + span.end) / 2;
        const auto at = std::ranges::lower_bound(series.spans, middle, {}, &Span::end);
        if (at == series.spans.end() || at->start > middle) continue;
        if (shares && at->value == 0) continue;
        text += Format(", {} {}", series.name, shares ? Percent(at->value) : Rounded(at->value));
      }
      out += Box(X(span.start), kTop, X(span.end), kBottom, "hover", text);
    }
    return out;
  }

  const TimeChart& chart_;
  double seconds_;
  Scale y_;
};

}  // namespace

std::string Draw(const TimeChart& chart) { return Plot(chart).Draw(); }

std::string DrawBars(const std::string& title, const std::vector<Bar>& bars) {
  // The values are counts, so the axis has no fractions.
  const Scale y(0, std::max(5.0, std::ranges::max(bars, {}, &Bar::value).value));
  std::string out = Open(title) + y.Grid();
  const double each = 100 / static_cast<double>(bars.size());
  const auto label_every = static_cast<std::size_t>(std::ceil(20 / each));
  for (std::size_t i = 0; i < bars.size(); ++i) {
    const double left = static_cast<double>(i) * each;
    // A single step stays visible beside thousands.
    const double top = bars[i].value > 0 ? std::min(y(bars[i].value), kBottom - 2) : kBottom;
    out += Box(left + each * 0.1, top, left + each * 0.9, kBottom, "step");
    out += Box(left, kTop, left + each, kBottom, "hover", bars[i].tooltip);
    if (i % label_every == 0) out += Label(left + each / 2, kBottom + 17, "x", bars[i].label);
  }
  return out + "</svg>";
}

}  // namespace steptare::internal
