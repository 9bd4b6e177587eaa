#include "cli/trace.h"

#include <cmath>
#include <map>
#include <optional>
#include <ostream>

#include "account/snapshot/headline.h"
#include "account/snapshot/json_writer.h"
#include "base/text/format.h"

namespace steptare::internal {
namespace {

double Microseconds(Duration time) { return static_cast<double>(time.count()) / 1e3; }

constexpr std::size_t kRunTrack = 1;

struct TraceEntry {
  const char* phase;  // The format's letter: M for a name, C a counter, i an instant, X a slice.
  std::string name;
  std::string category;
  std::optional<Duration> at;
  std::optional<Duration> length;
  std::size_t track = kRunTrack;
};

class ProcessTrace {
 public:
  ProcessTrace(std::ostream& out, int pid, Duration origin, const std::string& name)
      : out_(out), pid_(pid), origin_(origin) {
    Name("process_name", 0, name);
    Name("thread_name", kRunTrack, "run");
  }

  double bytes() const { return bytes_; }

  void Add(const Event& event) {
    Write({"i", event.kind, "event", event.at},
          [&](JsonObject& args) { args.Add("text", event.text); });
  }

  void Add(const TareRecord& record) {
    const TareEvent& event = record.event;
    const auto [track, is_new] = tracks_.try_emplace(event.prefix, kRunTrack + 1 + tracks_.size());
    if (is_new) Name("thread_name", track->second, "tare of " + event.prefix);
    const std::string category(event.category ? steptare::Name(*event.category) : "nested");
    const std::string& detail = event.category ? event.backend : event.nested_prefix;
    // A sum is no one stretch of time, so it is an instant.
    const bool is_sum = record.pieces > 1;
    TraceEntry entry{is_sum ? "i" : "X", category, category, event.start, {}, track->second};
    if (!detail.empty()) entry.name += ": " + detail;
    if (!is_sum) entry.length = event.duration;
    Write(entry, [&](JsonObject& args) {
      args.Add("prefix", event.prefix).Add("step", event.step);
      args.Add("global_step", event.global_step).AddIfSet("continued", event.continued);
      args.AddIfSet("function", event.details.function).AddIfSet("reason", event.details.reason);
      if (event.details.cache_hit) args.Add("cache_hit", *event.details.cache_hit);
      if (is_sum) args.Add("pieces", record.pieces).Add("seconds", Seconds(event.duration));
    });
  }

  void Add(const Snapshot& snapshot) {
    for (const PrefixTotals& prefix : snapshot.prefixes) {
      auto& [before, since] = earlier_[prefix.name];
      for (const auto& [name, value] : prefix.scalars) {
        if (!before.scalars.contains(name) || before.scalars.at(name) != value) {
          Counter(prefix.name + " " + name, snapshot.wall, value);
        }
      }
      before.scalars = prefix.scalars;
      const Measure measure = HeadlineMeasure(prefix);
      const double amount = measure.Of(prefix) - measure.Of(before);
      const double net = Seconds(prefix.Net() - before.Net());
      if (prefix.name == kNoPrefix || amount <= 0 || net <= 0) continue;
      // A counter shows its value from its time on, so a rate goes at the start of its stretch.
      const Duration start = std::max(since, snapshot.wall - (prefix.gross - before.gross));
      Counter(Format("{} net {}/s", prefix.name, measure.name()), start, amount / net);
      Counter(prefix.name + " data wait share", start,
              Seconds(prefix.time[Category::kDataWait] - before.time[Category::kDataWait]) / net);
      for (const auto& [part, time] : prefix.parts) {
        Counter(Format("{} {} share", prefix.name, part), start,
                Seconds(time - before.parts[part]) / net);
      }
      before = prefix;
      since = snapshot.wall;
    }
    for (const char* kind : {"process", "workers", "device"}) {
      if (snapshot.memory.contains(kind))
        Counter(std::string(kind) + " memory", snapshot.wall, snapshot.memory.at(kind));
    }
    Counter("global step", snapshot.wall, static_cast<double>(snapshot.global_step));
  }

  // Takes a reading before the range as the start of the rates.
  void Skip(const Snapshot& snapshot) {
    for (const PrefixTotals& prefix : snapshot.prefixes)
      earlier_[prefix.name] = {prefix, snapshot.wall};
  }

  void End(const Snapshot& last, const std::function<bool(Duration)>& wanted) {
    for (const PrefixTotals& prefix : last.prefixes) {
      for (const SlowStep& step : prefix.slowest) {
        if (!wanted(step.end)) continue;
        Write({"i", "slow step of " + prefix.name, "step", step.end}, step);
      }
    }
    Write({"X", last.identity.run, "run", Duration{}, last.wall}, [&](JsonObject& args) {
      args.Add("first_step", last.first_step).Add("global_step", last.global_step);
      args.Add("finished", last.finished).Add("outcome", last.outcome);
      args.AddIfSet("cause", last.cause);
    });
  }

 private:
  template <typename Args>
  void Write(const TraceEntry& entry, const Args& args) {
    line_.clear();
    JsonObject object(line_);
    // Perfetto takes a thread's id to be unique over all processes.
    object.Add("ph", entry.phase)
        .Add("pid", pid_)
        .Add("tid", pid_ * std::size_t{1000} + entry.track);
    object.Add("name", entry.name).AddIfSet("cat", entry.category);
    if (entry.at) object.Add("ts", Microseconds(origin_ + *entry.at));
    if (entry.length) object.Add("dur", Microseconds(*entry.length));
    object.Add("args", args);
    const bool is_first = pid_ == 1 && bytes_ == 0;
    out_ << (is_first ? "\n" : ",\n") << line_;
    bytes_ += static_cast<double>(line_.size() + 2);
  }

  void Name(const char* what, std::size_t track, const std::string& name) {
    Write({.phase = "M", .name = what, .track = track},
          [&](JsonObject& args) { args.Add("name", name); });
  }

  void Counter(const std::string& name, Duration at, double value) {
    if (std::isfinite(value))
      Write({"C", name, "", at}, [&](JsonObject& args) { args.Add("value", value); });
  }

  std::ostream& out_;
  int pid_;
  Duration origin_;
  std::string line_;
  double bytes_ = 0;
  std::map<std::string, std::size_t> tracks_;
  // Each prefix at its last rate, and the time of that.
  std::map<std::string, std::pair<PrefixTotals, Duration>> earlier_;
};

}  // namespace

void WriteTrace(const LoggedRun& job, const Excerpt& excerpt, const Warn& warn, std::ostream& out) {
  UnixTime start = UnixTime::max();
  for (const Attempt& attempt : job.attempts) start = std::min(start, attempt.Start());
  out << R"({"displayTimeUnit":"ms","traceEvents":[)";
  double logs = 0;
  for (const Attempt& attempt : job.attempts) logs += static_cast<double>(attempt.logs.size());
  int pid = 0;
  std::int64_t left_out = 0;
  Duration offset{};
  for (std::size_t i = 0; i < job.attempts.size(); offset += job.attempts[i++].lead().wall) {
    for (const LogOutline& log : job.attempts[i].logs) {
      std::string name = job.name() + (log.group > 0 ? Format(", worker {}", log.group) : "");
      name += Format(", rank {}", log.header.identity.rank);
      if (job.attempts.size() > 1) name += Format(", attempt {}", i + 1);
      ProcessTrace trace(out, ++pid, log.header.start - start, name);
      const auto wanted = [&](Duration at) { return excerpt.Has(offset + at); };
      // Each log has its share of the bytes: a tenth at once, and the rest released evenly.
      const Duration first = std::max(excerpt.from - offset, Duration{});
      const double length =
          std::max(Seconds(std::min(excerpt.to - offset, log.wall) - first), 1e-9);
      const auto fits = [&](Duration at, double reserve) {
        const bool room = trace.bytes() <= excerpt.bytes / logs *
                                               (0.1 - reserve + 0.9 * Seconds(at - first) / length);
        left_out += room ? 0 : 1;
        return room;
      };
      LogReader reader(log, warn);
      for (LogReader::Record record; (record = reader.Next()) != LogReader::Record::kNone;) {
        if (record == LogReader::Record::kTare) {
          const TareEvent& tare = reader.tare().event;
          if ((wanted(tare.start) || wanted(tare.start + tare.duration)) &&
              fits(tare.start + tare.duration, 0))
            trace.Add(reader.tare());
          continue;
        }
        const Snapshot& snapshot = reader.snapshot();
        excerpt.progress((pid - 1 + Seconds(snapshot.wall) / std::max(Seconds(log.wall), 1e-9)) /
                         logs);
        for (const Event& event : snapshot.events) {
          if (wanted(event.at)) trace.Add(event);
        }
        if (snapshot.wall < first) trace.Skip(snapshot);
        if (wanted(snapshot.wall) && fits(snapshot.wall, 0.05)) trace.Add(snapshot);
      }
      trace.End(reader.snapshot(), wanted);
    }
  }
  out << "\n]}\n";
  if (left_out > 0) {
    warn(Format(
        "thinned to about {}, without {}: --from and --to take a part, and --max-size takes more",
        Bytes(excerpt.bytes), Count(left_out, "record")));
  }
}

}  // namespace steptare::internal
