#include "job/log/reading/log_reader.h"

#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "account/snapshot/fields.h"
#include "base/process/environment.h"
#include "base/text/format.h"
#include "base/text/text.h"
#include "job/whole_job.h"
#include "steptare/version.h"

namespace steptare::internal {
namespace {

namespace dom = simdjson::dom;
static_assert(LineReader::kPadding >= simdjson::SIMDJSON_PADDING);

constexpr std::int64_t kMaxCount = std::int64_t{1} << 53;
constexpr std::int64_t kMaxRanks = 1 << 20;
constexpr std::size_t kMaxPrefixes = 256;
constexpr Duration kLongestUnlogged = std::chrono::seconds(10);
constexpr Duration kLatestTime{4'000'000'000'000'000'000};

// Why a line is no valid record. The caller adds the place.
class BadRecord : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The same, where the cause may be that the line was cut short.
class BadSyntax : public BadRecord {
  using BadRecord::BadRecord;
};

// A value with the key that errors name. It may be absent, which reads as zero, false or empty.
class Value {
 public:
  Value(std::string_view key, std::optional<dom::element> element) : key_(key), element_(element) {}

  explicit operator bool() const { return element_.has_value(); }
  std::string_view key() const { return key_; }

  Value operator[](std::string_view key) const {
    dom::element found;
    if (!element_ || As<dom::object>("an object").at_key(key).get(found) != simdjson::SUCCESS) {
      return {key, std::nullopt};
    }
    return {key, found};
  }

  Value Required(std::string_view key) const {
    Value value = (*this)[key];
    if (!value) throw BadRecord("the record has no \"" + std::string(key) + "\"");
    return value;
  }

  template <typename Visit>
  void ForEachField(const Visit& visit) const {
    if (!element_) return;
    for (const auto [key, element] : As<dom::object>("an object")) visit(Value(key, element));
  }

  template <typename Visit>
  void ForEachItem(const Visit& visit) const {
    if (!element_) return;
    for (const dom::element element : As<dom::array>("an array")) visit(Value(key_, element));
  }

  bool Is(std::string_view text) const {
    return element_ && element_->is_string() && Text() == text;
  }
  bool IsNull() const { return element_->is_null(); }
  std::string_view Text() const { return element_ ? As<std::string_view>("a string") : ""; }
  bool Flag() const { return element_ && As<bool>("true or false"); }

  std::int64_t Integer(std::int64_t least = 0, std::int64_t most = kMaxCount) const {
    std::int64_t value = 0;
    if (!element_) return value;
    bool whole = element_->get(value) == simdjson::SUCCESS;
    // Tools that know only doubles rewrite large integers with an exponent.
    if (double real = 0; !whole && element_->get(real) == simdjson::SUCCESS) {
      whole = real == std::trunc(real) && std::abs(real) < 9e18;
      if (whole) value = static_cast<std::int64_t>(real);
    }
    if (!whole || value < least || value > most) {
      Refuse(Format("a whole number from {} to {}", least, most));
    }
    return value;
  }
  Duration Time() const { return Duration(Integer(0, kLongestTime.count())); }
  UnixTime Date() const { return UnixTime(Duration(Integer(0, kLatestTime.count()))); }

  double Amount() const {
    const double value = element_ ? As<double>("a number") : 0;
    if (value < 0 || value > 1e100) Refuse("a number from 0 to 1e100");
    return value;
  }

  double Scalar() const {
    if (Is("NaN")) return std::numeric_limits<double>::quiet_NaN();
    if (Is("Infinity")) return std::numeric_limits<double>::infinity();
    if (Is("-Infinity")) return -std::numeric_limits<double>::infinity();
    return As<double>("a number");
  }

  template <typename Choices>
  auto OneOf(const Choices& choices, const char* expected) const {
    const auto found = std::ranges::find_if(choices, [&](auto choice) { return Is(Name(choice)); });
    if (found == choices.end()) Refuse(expected);
    return *found;
  }

  [[noreturn]] void Refuse(const std::string& expected) const {
    throw BadRecord(Format("\"{}\" is {}, but must be {}", ValidUtf8(key_, 160),
                           ValidUtf8(simdjson::minify(*element_), 80), expected));
  }

 private:
  template <typename Type>
  Type As(const char* expected) const {
    Type value{};
    if (element_->get(value) != simdjson::SUCCESS) Refuse(expected);
    return value;
  }

  std::string_view key_;
  std::optional<dom::element> element_;
};

// The result is valid until the next call on this thread.
Value Parse(std::string_view line) {
  thread_local dom::parser parser = [] {
    dom::parser made;
    if (made.allocate(1 << 16, kMaxNesting + 1) != simdjson::SUCCESS) throw std::bad_alloc();
    return made;
  }();
  dom::element root;
  const simdjson::error_code error =
      parser.parse(line.data(), line.size(), /*realloc_if_needed=*/false).get(root);
  if (error == simdjson::DEPTH_ERROR) {
    throw BadRecord(Format(
        "the line nests deeper than the limit of {} levels, which no record reaches", kMaxNesting));
  }
  if (error == simdjson::UTF8_ERROR) {
    throw BadSyntax("the line is not UTF-8: if an editor saved the file, save it as UTF-8");
  }
  if (error != simdjson::SUCCESS) {
    if (line == "{" || line == "[") {
      throw BadSyntax(
          "a record must be on one line: if the file was reformatted, `jq -c` puts it back");
    }
    if (line.starts_with('{')) throw BadSyntax("the line is not valid JSON");
    throw BadSyntax(
        Format("the line is not valid JSON: it begins with '{}'. If an editor saved the file, save "
               "it as UTF-8",
               ValidUtf8(line.substr(0, 24))));
  }
  if (!root.is_object()) throw BadRecord("the line is not a JSON object");
  return {"record", root};
}

LogHeader ParseHeader(const Value& record) {
  const std::int64_t version = record.Required("version").Integer(1);
  if (version > kLogVersion) {
    throw BadRecord(
        Format("the log has format version {}, and Steptare {} reads only up to version {}: "
               "upgrade Steptare",
               version, kVersion, kLogVersion));
  }
  const auto world_size = static_cast<int>(record.Required("world_size").Integer(1, kMaxRanks));
  const auto number = [&](std::string_view key, int most) {
    return static_cast<int>(record.Required(key).Integer(0, most));
  };
  return {.identity = {.run = std::string(record.Required("run").Text()),
                       .rank = number("rank", world_size - 1),
                       .world_size = world_size,
                       .local_rank = number("local_rank", std::numeric_limits<int>::max()),
                       .replica = number("replica", std::numeric_limits<int>::max())},
          .steptare_version = std::string(record["steptare_version"].Text()),
          .start = record.Required("start_unix_ns").Date(),
          .host = std::string(record["host"].Text()),
          .user = std::string(record["user"].Text()),
          .pid = record["pid"].Integer(),
          .parent_pid = record["parent_pid"].Integer(),
          .job_id = std::string(record["job_id"].Text()),
          .master_port = std::string(record["master_port"].Text()),
          .restart_count = record["restart_count"].Integer(),
          .scheduler_job = std::string(record["scheduler_job"].Text()),
          .scheduler_restarts = record["scheduler_restarts"].Integer(),
          .starter = std::string(record["starter"].Text()),
          .next_part = record["next_part_ns"].Time()};
}

LogHeader ReadHeader(LineReader& lines) {
  const std::optional<std::string_view> line = lines.Next();
  if (!line) lines.Fail("not a Steptare run log: the file is empty");
  const char* lead = "not a Steptare run log: ";
  try {
    const Value record = Parse(*line);
    if (!record["format"].Is(kLogFormat)) {
      throw ForeignFile(Format("{}: {}the first line is not a log's header", lines.Place(), lead));
    }
    lead = "";
    return ParseHeader(record);
  } catch (const BadRecord& error) {
    lines.Fail(std::string(lead) + error.what());
  }
}

void ParseTare(const Value& record, TareRecord& tare) {
  TareEvent& event = tare.event;
  event.prefix = record.Required("prefix").Text();
  event.step = record.Required("step").Integer();
  event.global_step = record["global_step"].Integer();
  const Value category = record.Required("category");
  event.category = std::nullopt;
  if (!category.Is(kNestedCategory)) {
    event.category =
        category.OneOf(std::array{Category::kCompile, Category::kCheckpoint, Category::kPrepare},
                       "compile, checkpoint, prepare or nested");
  }
  event.nested_prefix = record["nested_prefix"].Text();
  event.start = record.Required("start_ns").Time();
  event.duration = record.Required("duration_ns").Time();
  event.backend = record["backend"].Text();
  event.continued = record["continued"].Flag();
  event.details.function = record["function"].Text();
  event.details.reason = record["reason"].Text();
  const Value cache_hit = record["cache_hit"];
  event.details.cache_hit = cache_hit ? std::optional(cache_hit.Flag()) : std::nullopt;
  tare.pieces = std::max<std::int64_t>(1, record["pieces"].Integer(1, 1 << 30));
}

template <typename Owner>
void ParseFields(const Value& record, Owner& owner);

template <typename Key>
Key KeyOf(const Value& field) {
  if constexpr (std::is_integral_v<Key>) {
    const std::optional<std::uint32_t> number =
        ParseNumber<std::uint32_t>(std::string(field.key()));
    if (!number || *number > 4096)
      field.Refuse("under a key that is a bucket number, from 0 to 4096");
    return *number;
  } else {
    return Key(field.key());
  }
}

// `value` is there.
template <typename Target>
void Parse(const Value& value, unsigned traits, Target& target) {
  if constexpr (std::same_as<Target, bool>) {
    target = value.Flag();
  } else if constexpr (std::same_as<Target, std::int64_t>) {
    // Counters are added up over ranks and attempts.
    target = value.Integer((traits & kSigned) != 0 ? -kMaxCount : 0,
                           (traits & kCounter) != 0 ? kMaxCount >> 13 : kMaxCount << 2);
  } else if constexpr (std::same_as<Target, Duration>) {
    target = (traits & kDate) != 0 ? value.Date().time_since_epoch() : value.Time();
  } else if constexpr (std::same_as<Target, double>) {
    target = (traits & kCounter) != 0 ? value.Amount() : value.Scalar();
  } else if constexpr (std::same_as<Target, std::string>) {
    target = value.Text();
  } else if constexpr (std::same_as<Target, Quality>) {
    target = value.OneOf(std::array{Quality::kExact, Quality::kPartial, Quality::kOff},
                         "exact, partial or off");
  } else if constexpr (std::same_as<Target, Outcome>) {
    target = value.OneOf(kOutcomes, "an outcome, such as finished or failed");
  } else if constexpr (Record<Target>) {
    ParseFields(value, target);
  } else if constexpr (std::same_as<Target, std::optional<double>>) {
    target = !value.IsNull() && value.Amount() > 0 ? std::optional(value.Amount()) : std::nullopt;
  } else if constexpr (Optional<Target>) {
    Parse(value, traits, target.emplace());
  } else if constexpr (ByEnum<Target>) {
    target = {};
    value.ForEachField([&](const Value& field) {
      ForEachEntry(target, [&](std::string_view name, auto& entry) {
        if (name == field.key()) Parse(field, traits, entry);
      });
    });
  } else if constexpr (Map<Target>) {
    // The names seldom change from one snapshot to the next, so the map's nodes are used again.
    Target old = std::exchange(target, {});
    value.ForEachField([&](const Value& field) {
      auto key = KeyOf<typename Target::key_type>(field);
      const bool known = !old.empty() && old.begin()->first == key;
      const auto entry = known ? target.insert(target.end(), old.extract(old.begin()))
                               : target.try_emplace(target.end(), std::move(key));
      Parse(field, traits, entry->second);
    });
  } else if constexpr (Array<Target>) {
    target = {};
    std::size_t next = 0;
    value.ForEachItem([&](const Value& item) {
      if (next == target.size()) value.Refuse(Format("an array of {} counts", next));
      Parse(item, traits, target[next++]);
    });
  } else {
    target.clear();
    value.ForEachItem([&](const Value& item) { ParseFields(item, target.emplace_back()); });
  }
}

template <typename Owner>
void ParseFields(const Value& record, Owner& owner) {
  static const Owner kUsual;
  ForEachField<Owner>([&](const auto& field) {
    const Value value = field.Is(kRequired) ? record.Required(field.key) : record[field.key];
    if (value) {
      Parse(value, field.traits, owner.*field.member);
    } else if (!field.Is(kDetail)) {
      owner.*field.member = kUsual.*field.member;
    }
  });
}

// Brings `snapshot` up to date; the prefixes that the record leaves out stay as they are.
UnixTime ParseSnapshot(const Value& record, bool finished, Snapshot& snapshot) {
  const bool lean = record["lean"].Flag();
  const auto parse = [&](const Value& from, auto& owner, AmountByName& values) {
    AmountByName known = lean ? std::exchange(values, {}) : AmountByName();
    ParseFields(from, owner);
    values.merge(known);
  };
  parse(record, snapshot, snapshot.gauges);
  snapshot.finished = finished;
  if (finished && snapshot.outcome == Outcome::kRunning) snapshot.outcome = Outcome::kFinished;
  record.Required("prefixes").ForEachItem([&](const Value& prefix) {
    const std::string_view name = prefix.Required("name").Text();
    auto found = std::ranges::find(snapshot.prefixes, name, &PrefixTotals::name);
    if (found == snapshot.prefixes.end()) {
      if (snapshot.prefixes.size() == kMaxPrefixes) {
        throw BadRecord("the log has more prefixes than the limit of " +
                        std::to_string(kMaxPrefixes));
      }
      found = snapshot.prefixes.insert(found, {.name = std::string(name)});
    }
    parse(prefix, *found, found->scalars);
  });
  return record.Required("unix_ns").Date();
}

// The account's own invariant catches a changed digit, and a lost line that mattered.
void CheckTimesAddUp(const Snapshot& snapshot) {
  Duration rest = snapshot.wall - snapshot.pending;
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    for (Duration time : prefix.time) rest -= time;
    if (rest < Duration::zero()) break;
  }
  if (rest != Duration::zero()) {
    throw BadRecord(
        "the times do not add up to \"wall_ns\": this line or an earlier one was changed or lost");
  }
}

// A line that was cut short does not.
bool ClosesItsObject(std::string_view line) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"') in_string = !in_string;
    if (in_string) {
      if (line[i] == '\\') ++i;
    } else if (line[i] == '{') {
      ++depth;
    } else if (line[i] == '}' && --depth == 0) {
      return true;
    }
  }
  return false;
}

std::optional<std::pair<Duration, UnixTime>> FirstSnapshot(LineReader lines) {
  while (const std::optional<std::string_view> line = lines.Next()) {
    try {
      const Value record = Parse(*line);
      if (record["wall_ns"]) return std::pair(record["wall_ns"].Time(), record["unix_ns"].Date());
    } catch (const BadRecord&) {
      // Ignored, as below.
    }
  }
  return std::nullopt;
}

// Returns whether the lines have a snapshot.
bool ReadLastSnapshot(LineReader& lines, LogOutline& log) {
  bool found = false;
  while (const std::optional<std::string_view> line = lines.Next()) {
    try {
      const Value record = Parse(*line);
      const Value type = record["type"];
      if (type.Is("alive"))
        log.heard = log.last_write = std::max(log.last_write, record["unix_ns"].Date());
      if (type.Is("outcome")) Parse(record.Required("outcome"), 0, log.outcome);
      if (!type.Is("snapshot") && !type.Is("end")) continue;
      Snapshot snapshot;
      log.Note(snapshot, ParseSnapshot(record, type.Is("end"), snapshot));
      // The first release wrote an end however the run had ended.
      if (!record["outcome"]) log.outcome = Outcome::kRunning;
      found = true;
    } catch (const BadRecord&) {
      // Damage is ignored here: LogReader knows the line's number.
    }
  }
  return found;
}

}  // namespace

void LogOutline::Note(const Snapshot& last, UnixTime written) {
  heard = last_write = std::max(header.start, written);
  run_id = last.run_id;
  wall = last.wall;
  first_step = last.first_step;
  global_step = last.global_step;
  made_steps = global_step != first_step || last.last_step_age < last.wall;
  finished = last.finished;
  outcome = last.outcome;
  superseded = HasMadeWay(last);
  const PrefixTotals* trains = last.Find(last.global_step_prefix);
  const Duration took =
      std::min(trains != nullptr ? trains->Net() : wall, last_write - header.start);
  const double unseen = static_cast<double>(global_step - first_step) *
                        Seconds(kLongestUnlogged + header.next_part) /
                        std::max(Seconds(took), 1e-9);
  if (finished || made_steps)
    furthest_step = global_step + (finished ? 0 : std::llround(std::clamp(unseen, 0.0, 1e15)) + 1);
}

const Setup& SetupOf(const LogOutline& log) {
  if (log.setup != nullptr) return *log.setup;
  const auto setup = std::make_shared<Setup>();
  try {
    LogReader reader(log, IgnoreWarning, 1 << 14);
    const Snapshot& now = reader.snapshot();
    while (now.global_step == now.first_step && reader.Next() != LogReader::Record::kNone)
      *setup = now.setup;
  } catch (const BadLog&) {
    // Ignored: damage shows when the log's figures are read.
  }
  return *(log.setup = setup);
}

LogOutline ReadOutline(const Extent& extent) {
  constexpr std::int64_t kBlock = 4096;
  LogOutline log{extent};
  LineReader lines(extent, kBlock);
  log.header = ReadHeader(lines);
  log.heard = log.last_write = log.header.start;
  try {
    log.first_snapshot = FirstSnapshot(lines);
    for (std::int64_t tail = kBlock;; tail *= 4) {
      LineReader last_lines = lines;
      if (tail < log.size - log.begin) last_lines.SkipTo(log.size - tail);
      if (ReadLastSnapshot(last_lines, log) || tail >= log.size - log.begin) return log;
    }
  } catch (const BadLog&) {
    return log;  // An over-long line, which LogReader will report with its number.
  }
}

LogReader::LogReader(const LogOutline& log, Warn warn, std::size_t block)
    : lines_(log.earlier_parts.empty() ? log : log.earlier_parts.front(), block),
      block_(block),
      following_(log.running),
      warn_(std::move(warn)),
      written_(log.header.start) {
  snapshot_.identity = ReadHeader(lines_).identity;
  if (snapshot_.identity != log.header.identity) lines_.Fail("the file changed while being read");
  if (!log.earlier_parts.empty()) {
    later_parts_.assign(log.earlier_parts.begin() + 1, log.earlier_parts.end());
    later_parts_.push_back(log);
  }
  if (following_) Follow(log.size);
}

void LogReader::Follow(std::int64_t size) {
  if (later_parts_.empty()) return lines_.Follow(size);
  later_parts_.back().size = size;
}

std::optional<std::string_view> LogReader::NextLine() {
  std::optional<std::string_view> line = lines_.Next();
  for (; !line && !later_parts_.empty(); line = lines_.Next()) {
    const Extent part = later_parts_.front();
    later_parts_.pop_front();
    lines_ = LineReader(part, block_);
    if (ReadHeader(lines_).identity != snapshot_.identity)
      lines_.Fail("the file changed while being read");
    if (following_ && later_parts_.empty()) lines_.Follow(part.size);
    snapshot_.finished = false;  // A part may give the end again, with another outcome.
  }
  return line;
}

LogReader::Record LogReader::Next() {
  while (const std::optional<std::string_view> line = NextLine()) {
    try {
      const Value record = Parse(*line);
      const std::string_view type = record.Required("type").Text();
      if (type == "header") throw BadRecord("a second header: keep each log in a file of its own");
      if (type == "alive") {
        alive_ = record["unix_ns"].Date();
        continue;
      }
      if (type == "outcome") {
        Parse(record.Required("outcome"), 0, snapshot_.outcome);
        snapshot_.cause = record["cause"].Text();
        snapshot_.events.clear();
        return Record::kSnapshot;
      }
      if (type != "tare" && type != "snapshot" && type != "end") {
        SkipUnknownRecord(type);
        continue;
      }
      if (snapshot_.finished) throw BadRecord("a record after the end of the run");
      if (type == "tare") {
        ParseTare(record, tare_);
        all_tare_ += tare_.event.duration;
        if (all_tare_ > kLatestTime) throw BadRecord("the tare adds up to over a century");
        if (tare_.event.category) own_tare_ += tare_.event.duration;
        return Record::kTare;
      }
      const Duration before = snapshot_.wall;
      written_ = ParseSnapshot(record, type == "end", snapshot_);
      if (snapshot_.wall < before) throw BadRecord("\"wall_ns\" goes back: lines are out of order");
      CheckTimesAddUp(snapshot_);
      // A part repeats the latest events, in case the one before is gone.
      std::erase_if(snapshot_.events,
                    [&](const Event& event) { return event.number <= last_event_; });
      if (!snapshot_.events.empty()) last_event_ = snapshot_.events.back().number;
      if (snapshot_.finished) WarnOfMissingTare();
      return Record::kSnapshot;
    } catch (const BadSyntax& error) {
      SkipTornLine(*line, error.what());
    } catch (const BadRecord& error) {
      lines_.Fail(error.what());
    }
  }
  return Record::kNone;
}

void LogReader::SkipUnknownRecord(std::string_view type) {
  if (std::exchange(met_unknown_record_, true)) return;
  warn_(
      Format("{}: skipped a record of type \"{}\", and any others that this release does not know",
             lines_.Place(), ValidUtf8(type, 80)));
}

void LogReader::WarnOfMissingTare() const {
  Duration missing = -own_tare_;
  for (const PrefixTotals& prefix : snapshot_.prefixes) {
    for (Category category : kCategories) {
      if (IsTare(category)) missing += prefix.time[category];
    }
  }
  // The report tells of an overflow itself.
  if (missing <= Duration::zero() || snapshot_.errors[ErrorKind::kQueueOverflow] > 0) return;
  warn_(
      Format("{}: {} s of the tare in the totals has no record: lines were lost, or the log "
             "was set up after the run began",
             lines_.Place(), Rounded(Seconds(missing))));
}

void LogReader::SkipTornLine(std::string_view line, const std::string& fault) {
  // An editor ends even a torn line.
  const bool may_be_torn = !ClosesItsObject(line) &&
                           (!lines_.terminated() || (line.starts_with('{') && !snapshot_.finished));
  const std::string place = lines_.Place();
  if (!may_be_torn || lines_.Next()) throw BadLog(place + ": " + fault);
  warn_(place +
        ": skipped the last line, which is incomplete, as when a job is killed while writing");
}

}  // namespace steptare::internal
