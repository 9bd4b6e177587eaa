// Figures as the reports word them. Pure functions.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <ctime>
#include <string>

#include "base/text/text.h"
#include "steptare/clock.h"

namespace steptare::internal {

using UnixTime = std::chrono::sys_time<Duration>;

// As strftime, in UTC. gmtime_r would take a lock of the job's.
inline std::string FormatTime(UnixTime time, const char* format) {
  const auto day = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day date(day);
  const auto seconds = static_cast<int>((time - day) / std::chrono::seconds(1));
  const std::tm parts{.tm_sec = seconds % 60,
                      .tm_min = seconds / 60 % 60,
                      .tm_hour = seconds / 3600,
                      .tm_mday = static_cast<int>(unsigned{date.day()}),
                      .tm_mon = static_cast<int>(unsigned{date.month()}) - 1,
                      .tm_year = int{date.year()} - 1900};
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, &parts)};
}

inline std::string ExactTime(Duration time) { return Fixed(Seconds(time), 3) + " s"; }

// In the unit that suits it: 250 µs, 12.5 ms, 3.2 s, 4.5 min, 36 h.
inline std::string ShortTime(double seconds) {
  const auto in = [&](double unit, const char* name) {
    const double value = seconds / unit;
    return Shortest(std::round(value * (value < 10 ? 100 : 10)) / (value < 10 ? 100 : 10)) + name;
  };
  if (seconds > 0 && seconds < 1e-3) return in(1e-6, " µs");
  if (seconds > 0 && seconds < 1) return in(1e-3, " ms");
  if (seconds < 120) return in(1, " s");
  return seconds < 7200 ? in(60, " min") : in(3600, " h");
}
inline std::string ShortTime(Duration time) { return ShortTime(Seconds(time)); }

// With two digits, for what is right only to 2 %.
inline std::string RoughTime(Duration time) {
  const double unit = std::pow(10, std::floor(std::log10(std::max(Seconds(time), 1e-9))) - 1);
  return ShortTime(std::round(Seconds(time) / unit) * unit * (1 + 1e-12));
}

// In powers of 1,000: 512 B, 3.2 MB, 12.5 GB.
inline std::string Bytes(double bytes) {
  std::size_t power = 0;
  for (; power < 4 && std::abs(bytes) >= 1000; ++power) bytes /= 1000;
  return Fixed(bytes, power > 0 && bytes < 100 ? 1 : 0) +
         std::array{" B", " kB", " MB", " GB", " TB"}[power];
}

// As Printable, but that lines stay lines.
inline std::string PrintableLines(std::string_view text) {
  std::string out;
  for (std::size_t end = 0; !text.empty(); text.remove_prefix(std::min(end + 1, text.size()))) {
    end = std::min(text.find('\n'), text.size());
    out += Printable(text.substr(0, end)) + '\n';
  }
  return out;
}

inline std::string Percent(double share) { return Fixed(100 * share, 1) + " %"; }

inline std::string Count(std::int64_t count) { return Rounded(static_cast<double>(count)); }

// Such as "1 step" or "1,200 steps".
inline std::string Count(std::int64_t count, const std::string& thing) {
  return Count(count) + " " + thing + (count == 1 ? "" : "s");
}

inline std::string Date(UnixTime time) { return FormatTime(time, "%Y-%m-%d %H:%M:%S UTC"); }

}  // namespace steptare::internal
