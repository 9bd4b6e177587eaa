#include "cli/trace.h"

#include <cmath>
#include <map>
#include <ostream>

#include "metrics/findings/measure.h"
#include "metrics/text/json_writer.h"

namespace steptare::reports {
namespace {

using internal::JsonObject;
using internal::LogReader;

double Microseconds(Duration time) { return static_cast<double>(time.count()) / 1e3; }

class ProcessTrace {
 public:
  ProcessTrace(std::ostream& out, int pid, Duration origin)
      : out_(out), pid_(pid), origin_(origin) {}

  void Begin(const std::string& name) {
    Name("process_name", 0, name, /*first=*/pid_ == 1);
    Name("thread_name", kRunTrack, "run");
  }

  void Add(const internal::TareRecord& record) {
    const TareEvent& event = record.event;
    const auto [track, is_new] = tracks_.try_emplace(event.prefix, kRunTrack + 1 + tracks_.size());
    if (is_new) Name("thread_name", track->second, "tare of " + event.prefix);
    const std::string category(event.category ? steptare::Name(*event.category) : "nested");
    const std::string& detail = event.category ? event.backend : event.nested_prefix;
    // A sum is no one stretch of time, so it is an instant.
    const bool is_sum = record.pieces > 1;
    JsonObject object = Event(is_sum ? "i" : "X", track->second,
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
      Counter(prefix.name + " net " + measure.name() + "/s", start, amount / net);
      Counter(prefix.name + " data wait share", start,
              Seconds(prefix.time[Category::kDataWait] - before.time[Category::kDataWait]) / net);
      before = prefix;
      since = snapshot.wall;
    }
    Counter("global step", snapshot.wall, static_cast<double>(snapshot.global_step));
  }

  void End(const Snapshot& last) {
    JsonObject object = Event("X", kRunTrack, last.identity.run);
    object.Add("cat", "run").Add("ts", Microseconds(origin_)).Add("dur", Microseconds(last.wall));
    object.Add("args", [&](JsonObject& args) {
      args.Add("first_step", last.first_step).Add("global_step", last.global_step);
      args.Add("finished", last.finished);
    });
    Write();
  }

 private:
  static constexpr std::size_t kRunTrack = 1;

  JsonObject Event(const char* phase, std::size_t track, const std::string& name) {
    line_.clear();
    JsonObject object(line_);
    // Perfetto takes a thread's id to be unique over all processes.
    object.Add("ph", phase).Add("pid", pid_).Add("tid", pid_ * std::size_t{1000} + track);
    object.Add("name", name);
    return object;
  }

  void Write(bool first = false) { out_ << (first ? "\n" : ",\n") << line_; }

  void Name(const char* what, std::size_t track, const std::string& name, bool first = false) {
    Event("M", track, what).Add("args", [&](JsonObject& args) { args.Add("name", name); });
    Write(first);
  }

  void Counter(const std::string& name, Duration at, double value) {
    if (!std::isfinite(value)) return;
    Event("C", kRunTrack, name)
        .Add("ts", Microseconds(origin_ + at))
        .Add("args", [&](JsonObject& args) { args.Add("value", value); });
    Write();
  }

  std::ostream& out_;
  int pid_;
  Duration origin_;
  std::string line_;
  std::map<std::string, std::size_t> tracks_;
  // Each prefix at its last rate, and the time of that.
  std::map<std::string, std::pair<PrefixTotals, Duration>> earlier_;
};

}  // namespace

void WriteTrace(const Job& job, const Warn& warn, std::ostream& out) {
  internal::UnixTime start = internal::UnixTime::max();
  for (const internal::Attempt& attempt : job.attempts) start = std::min(start, attempt.Start());
  out << R"({"displayTimeUnit":"ms","traceEvents":[)";
  int pid = 0;
  for (std::size_t i = 0; i < job.attempts.size(); ++i) {
    for (const internal::LogOutline& log : job.attempts[i].logs) {
      ProcessTrace trace(out, ++pid, log.header.start - start);
      trace.Begin(job.name() + ", rank " + std::to_string(log.header.identity.rank) +
                  (job.attempts.size() > 1 ? ", attempt " + std::to_string(i + 1) : ""));
      LogReader reader(log, warn);
      for (LogReader::Record record; (record = reader.Next()) != LogReader::Record::kNone;) {
        if (record == LogReader::Record::kTare) {
          trace.Add(reader.tare());
        } else {
          trace.Add(reader.snapshot());
        }
      }
      trace.End(reader.snapshot());
    }
  }
  out << "\n]}\n";
}

}  // namespace steptare::reports
