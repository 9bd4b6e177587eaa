#include "cli/backfill.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>

#include "base/text/format.h"
#include "base/text/text.h"
#include "job/log/reading/replay.h"
#include "metrics/metric_families.h"

namespace steptare::internal {
namespace {

std::string Escaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    if (c == '\\' || c == '"' || c == '\n') out += '\\';
    out += c == '\n' ? 'n' : c;
  }
  return out;
}

std::string NumberText(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "+Inf" : "-Inf";
  return Shortest(value);
}

// Gathers samples as they come, by time, and writes them by family and series.
class OpenMetrics {
 public:
  OpenMetrics(std::ostream& out, std::size_t limit) : out_(out), limit_(limit) {}

  // Takes the families of the world view, or else the others.
  void Add(const Snapshot& snapshot, UnixTime time, bool world) {
    const std::int64_t milliseconds =
        std::max<std::int64_t>(0, time.time_since_epoch() / std::chrono::milliseconds(1));
    if (held_ >= limit_) Flush();
    for (const MetricFamily& family : MetricFamilies(snapshot)) {
      if (family.series.empty() || family.name.starts_with("steptare_world_") != world) continue;
      Family& kept =
          families_.try_emplace(family.name, Family{family.type, family.help}).first->second;
      for (const Series& series : family.series) {
        std::string labels;
        for (const auto& [name, value] : series.labels) {
          labels += Format("{}{}=\"{}\"", labels.empty() ? "" : ",", name, Escaped(value));
        }
        Keep(kept.series[labels], series, milliseconds);
      }
    }
  }

  void End() {
    Flush();
    out_ << "# EOF\n";
  }

 private:
  struct Points {
    std::int64_t latest = -1;
    std::vector<std::int64_t> times;
    std::vector<double> values;  // For each time the buckets, if any, and then the value.
  };
  struct Family {
    MetricType type;
    std::string help;
    std::map<std::string, Points> series;
  };

  void Keep(Points& points, const Series& series, std::int64_t time) {
    const std::size_t width = series.buckets.size() + 1;
    // Times must rise, and the later of two readings within a millisecond is the one that counts.
    if (time <= points.latest && !points.times.empty()) {
      points.values.resize(points.values.size() - width);
    } else {
      points.latest = std::max(time, points.latest + 1);
      points.times.push_back(points.latest);
      held_ += width;
    }
    points.values.insert(points.values.end(), series.buckets.begin(), series.buckets.end());
    points.values.push_back(series.value);
  }

  void Flush() {
    for (auto& [name, family] : families_) {
      // OpenMetrics names a counter's family without its ending.
      const bool counter = family.type == MetricType::kCounter;
      const std::string stem = counter ? name.substr(0, name.rfind("_total")) : name;
      const bool histogram = family.type == MetricType::kHistogram;
      const char* type = histogram ? "histogram" : counter ? "counter" : "gauge";
      out_ << Format("# HELP {0} {1}\n# TYPE {0} {2}\n", stem, Escaped(family.help), type);
      for (auto& [labels, points] : family.series) {
        Write(name, labels, histogram, points);
        points = {.latest = points.latest};
      }
    }
    held_ = 0;
  }

  void Write(const std::string& name, const std::string& labels, bool histogram,
             const Points& points) {
    const double* value = points.values.data();
    for (const std::int64_t time : points.times) {
      const std::string stamp = Format("{}.{:03}", time / 1000, time % 1000);
      const auto line = [&](const char* ending, const std::string& more, double of) {
        out_ << name << ending << '{' << labels << more << "} " << NumberText(of) << ' ' << stamp
             << '\n';
      };
      if (histogram) {
        for (const Duration bound : kStepBounds) {
          line("_bucket", ",le=\"" + Shortest(Seconds(bound)) + "\"", *value++);
        }
        line("_bucket", ",le=\"+Inf\"", *value);
        line("_count", "", *value++);
      }
      line(histogram ? "_sum" : "", "", *value++);
    }
  }

  std::ostream& out_;
  std::size_t limit_;
  std::size_t held_ = 0;
  std::map<std::string, Family> families_;
};

UnixTime OriginOf(const LogOutline& log) { return log.last_write - log.wall; }

// How far each attempt must move back to end before the next begins, since they share their series.
// That is not at all, unless the runs had a manual clock or the hosts' clocks differ.
std::vector<Duration> Shifts(const LoggedRun& job) {
  constexpr Duration kGap = std::chrono::milliseconds(2);
  std::vector<Duration> shifts(job.attempts.size());
  for (std::size_t i = shifts.size() - 1; i-- > 0;) {
    UnixTime next = UnixTime::max();
    for (const auto& log : job.attempts[i + 1].logs) next = std::min(next, OriginOf(log));
    shifts[i] = std::clamp(job.attempts[i].LastWrite() - next + shifts[i + 1] + kGap, Duration{},
                           kLongestTime);
  }
  return shifts;
}

// Of all ranks at one time, going by the end of the first.
double BytesOfReading(const LoggedRun& job) {
  const Attempt& attempt = job.attempts.back();
  std::ostringstream text;
  OpenMetrics metrics(text, 1);
  metrics.Add(
      Replay({{attempt.lead()}, /*alone=*/true}, {.every = job.Wall(), .warn = IgnoreWarning}),
      attempt.LastWrite(), /*world=*/false);
  metrics.End();
  double bytes = 0;
  for (const std::string_view line : Words(text.view(), '\n'))
    bytes += line.starts_with('#') ? 0 : static_cast<double>(line.size() + 1);
  return bytes * static_cast<double>(attempt.logs.size() + (attempt.logs.size() > 1 ? 1 : 0));
}

}  // namespace

void WriteBackfill(const LoggedRun& job, const BackfillOptions& options, const Warn& warn,
                   std::ostream& out) {
  const Excerpt& excerpt = options.excerpt;
  const Duration length = excerpt.Length(job);
  Duration every =
      options.every.value_or(std::min<Duration>(std::chrono::seconds(15), length / 500));
  if (!options.every && length > std::chrono::minutes(1)) {
    const auto least =
        std::chrono::round<Duration>(length * std::min(BytesOfReading(job) / excerpt.bytes, 1.0));
    // Snapshots are 3 s apart, so less than that thins nothing.
    if (least > std::max<Duration>(every, std::chrono::seconds(3))) {
      const char* gaps = ". Prometheus shows gaps between samples over 5 min apart";
      warn(Format(
          "thinned to about {}, with a sample every {}: --from and --to take a part, "
          "and --max-size or --every take more{}",
          Bytes(excerpt.bytes), ShortTime(least), least > std::chrono::minutes(5) ? gaps : ""));
    }
    every = std::max(every, least);
  }
  Duration offset{};
  const std::vector<Duration> shifts = Shifts(job);
  OpenMetrics metrics(out, options.samples_per_part);
  for (std::size_t i = 0; i < job.attempts.size(); offset += job.attempts[i++].lead().wall) {
    const Attempt& attempt = job.attempts[i];
    // That of the latest reading of any rank.
    UnixTime world_time;
    const bool is_summed = attempt.IsSummed();
    const auto on_rank = [&](std::size_t log, const Snapshot& snapshot) {
      excerpt.progress(Seconds(offset + snapshot.wall) / std::max(Seconds(job.Wall()), 1e-9));
      if (!excerpt.Has(offset + snapshot.wall) || is_summed || !attempt.IsARank(attempt.logs[log]))
        return;
      const UnixTime time = OriginOf(attempt.logs[log]) - shifts[i] + snapshot.wall;
      world_time = std::max(world_time, time);
      metrics.Add(snapshot, time, /*world=*/false);
    };
    const auto on_job = [&](Snapshot snapshot) {
      if (!excerpt.Has(offset + snapshot.wall)) return;
      if (is_summed) {
        world_time = OriginOf(attempt.lead()) - shifts[i] + snapshot.wall;
        metrics.Add(snapshot, world_time, /*world=*/false);
      }
      if (snapshot.world == nullptr || world_time == UnixTime()) return;
      auto world = std::make_shared<WorldView>(*snapshot.world);
      world->attempt = static_cast<int>(i + 1);
      snapshot.world = std::move(world);
      metrics.Add(snapshot, world_time, /*world=*/true);
    };
    Replay(attempt, {.every = every, .warn = warn, .on_rank = on_rank, .on_job = on_job});
  }
  metrics.End();
}

}  // namespace steptare::internal
