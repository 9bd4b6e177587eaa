#include "cli/trace.h"

#include <cmath>
#include <map>
#include <ostream>

#include "account/snapshot/headline.h"
#include "account/snapshot/json_writer.h"
#include "base/text/format.h"

namespace steptare::internal {
namespace {

double Microseconds(Duration time) { return static_cast<double>(time.count()) / 1e3; }

class ProcessTrace {
 public:
  ProcessTrace(std::ostream& out, int pid, Duration origin)
      : out_(out), pid_(pid), origin_(origin) {}

  double bytes() const { return bytes_; }

  void Add(const Event& event) {
    Entry("i", kRunTrack, event.kind)
        .Add("cat", "event")
        .Add("ts", Microseconds(origin_ + event.at))
        .Add("args", [&](JsonObject& args) { args.Add("text", event.text); });
    Write();
  }

  void Begin(const std::string& name) {
    Name("process_name", 0, name, /*first=*/pid_ == 1);
    Name("thread_name", kRunTrack, "run");
  }

  void Add(const TareRecord& record) {
    const TareEvent& event = record.event;
    const auto [track, is_new] = tracks_.try_emplace(event.prefix, kRunTrack + 1 + tracks_.size());
    if (is_new) Name("thread_name", track->second, "tare of " + event.prefix);
    const std::string category(event.category ? steptare::Name(*event.category) : "nested");
    const std::string& detail = event.category ? event.backend : event.nested_prefix;
    // A sum is no one stretch of time, so it is an instant.
    const bool is_sum = record.pieces > 1;
    JsonObject object = Entry(is_sum ? "i" : "X", track->second,
                              detail.empty() ? category : category + ": " + detail);
    object.Add("cat", category).Add("ts", Microseconds(origin_ + event.start));
    if (!is_sum) object.Add("dur", Microseconds(event.duration));
    object.Add("args", [&](JsonObject& args) {
      args.Add("prefix", event.prefix).Add("step", event.step);
      args.Add("global_step", event.global_step)
          .AddIfSet("continued", event.continued)
          .AddIfSet("function", event.details.function)
          .AddIfSet("reason", event.details.reason);
      if (event.details.cache_hit) args.Add("cache_hit", *event.details.cache_hit);
      if (is_sum) args.Add("pieces", record.pieces).Add("seconds", Seconds(event.duration));
    });
    Write();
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
        Entry("i", kRunTrack, "slow step of " + prefix.name)
            .Add("cat", "step")
            .Add("ts", Microseconds(origin_ + step.end))
            .Add("args", [&](JsonObject& args) { AddFields(args, step); });
        Write();
      }
    }
    JsonObject object = Entry("X", kRunTrack, last.identity.run);
    object.Add("cat", "run").Add("ts", Microseconds(origin_)).Add("dur", Microseconds(last.wall));
    object.Add("args", [&](JsonObject& args) {
      args.Add("first_step", last.first_step).Add("global_step", last.global_step);
      args.Add("finished", last.finished)
          .Add("outcome", last.outcome)
          .AddIfSet("cause", last.cause);
    });
    Write();
  }

 private:
  static constexpr std::size_t kRunTrack = 1;

  JsonObject Entry(const char* phase, std::size_t track, const std::string& name) {
    line_.clear();
    JsonObject object(line_);
    // Perfetto takes a thread's id to be unique over all processes.
    object.Add("ph", phase).Add("pid", pid_).Add("tid", pid_ * std::size_t{1000} + track);
    object.Add("name", name);
    return object;
  }

  void Write(bool first = false) {
    out_ << (first ? "\n" : ",\n") << line_;
    bytes_ += static_cast<double>(line_.size() + 2);
  }

  void Name(const char* what, std::size_t track, const std::string& name, bool first = false) {
    Entry("M", track, what).Add("args", [&](JsonObject& args) { args.Add("name", name); });
    Write(first);
  }

  void Counter(const std::string& name, Duration at, double value) {
    if (!std::isfinite(value)) return;
    Entry("C", kRunTrack, name)
        .Add("ts", Microseconds(origin_ + at))
        .Add("args", [&](JsonObject& args) { args.Add("value", value); });
    Write();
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
      ProcessTrace trace(out, ++pid, log.header.start - start);
      trace.Begin(Format("{}{}, rank {}{}", job.name(),
                         log.group > 0 ? ", worker " + std::to_string(log.group) : "",
                         log.header.identity.rank,
                         job.attempts.size() > 1 ? ", attempt " + std::to_string(i + 1) : ""));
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
