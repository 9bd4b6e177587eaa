#include "steptare/run_log.h"

#include <algorithm>
#include <map>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "base/text/format.h"
#include "job/log/log_file.h"
#include "job/log/records.h"
#include "job/log/run_id_finder.h"
#include "steptare/logging.h"

namespace steptare {
namespace {

using internal::LogHeader;
using internal::TareRecord;
using internal::UnixTime;

// How a day's 50 MB are shared out. The 3 MB that remain hold the signs of life, and the largest
// possible end. Those of snapshots are released evenly, after some at once.
struct Allowance {
  double at_once = 0;
  double per_day = 0;
  double spent = 0;

  double Left(Duration wall) const { return at_once + per_day * Seconds(wall) / 86400 - spent; }
};
constexpr Allowance kForTotals{.at_once = 0.6e6, .per_day = 19.5e6};
constexpr Allowance kForDetails{.at_once = 0.4e6, .per_day = 2.7e6};
// Of the totals' bytes, kept for the records that are overdue.
constexpr double kReserve = 0.3e6;
constexpr Duration kOverdue = std::chrono::milliseconds(7500);
// The sampled stacks are written again when the run is half as old again, or after this long. That
// is at most 1.8 MB a day.
constexpr Duration kLongestBetweenStacks = std::chrono::hours(4);
constexpr std::size_t kTareBytesPerDay = 22'000'000;
// Past this much of it, compiles are written without function and reason.
constexpr std::size_t kDetailedTareBytesPerDay = 6'000'000;
// What waits in memory while the disk is full. Further tare is summed.
constexpr std::size_t kMaxBacklogBytes = 4'000'000;
constexpr Duration kInterval = std::chrono::seconds(3);
// The starter's live figures come from its workers' logs.
constexpr Duration kWorkersInterval = std::chrono::seconds(1);
// Where each write is a file of its own, they come less often as the run gets older.
constexpr Duration kLongestBetweenParts = std::chrono::minutes(1);
constexpr Duration kDay = std::chrono::hours(24);

}  // namespace

class RunLog::Writer {
 public:
  Writer(std::filesystem::path folder, LogHeader header)
      : folder_(std::move(folder)), header_(std::move(header)) {}

  bool OfWorker() const { return !header_.starter.empty(); }

  void Write(Snapshot snapshot, std::span<const TareEvent> events) {
    if (!file_) {
      header_.identity = snapshot.identity;
      file_.emplace(folder_, Format("{}{}{}{}{}", internal::FileLead(header_.identity.run),
                                    internal::FormatTime(header_.start, "%Y%m%dT%H%M%SZ.rank"),
                                    header_.identity.rank, internal::TheCommand().mark,
                                    OfWorker() ? internal::WorkerMark(header_.starter) : ""));
    }
    if (snapshot.run_id.empty()) snapshot.run_id = run_id_.Find(folder_, header_, snapshot);
    const bool amends = written_.finished && snapshot.finished && snapshot.wall == written_.wall &&
                        snapshot.outcome != written_.outcome;
    if (snapshot.identity != header_.identity || (written_.finished && !amends)) {
      throw std::logic_error("a RunLog serves one run: make a new one for each");
    }
    if (const std::int64_t day = snapshot.wall / kDay; day != std::exchange(day_, day)) {
      tare_bytes_ = 0;
    }
    const bool disk_is_full = std::exchange(failing_, true);
    for (const TareEvent& event : events) Queue(event, disk_is_full);
    for (Written written{};
         (written = amends && !file_->empty() ? Amend(snapshot) : Append(snapshot)) !=
         Written::kAll;)
      BeginNextPart(written);
    failing_ = false;
    if (snapshot.finished) file_->Unlock();
  }

 private:
  using Written = internal::LogFile::Written;

  // Each part can be read by itself, so it begins with all the totals.
  void BeginNextPart(Written why) {
    if (why == Written::kLost) {
      stacks_due_ = {};
      Log(LogLevel::kWarning,
          "the run log " + file_->path().string() +
              " was removed, replaced or cut, and goes on in a new file with its totals");
    }
    writes_parts_once_ = writes_parts_once_ || why == Written::kRefused;
    file_->Leave();
    // The events may be gone with the file.
    written_ = {.events = why == Written::kLost ? std::vector<Event>() : written_.events};
  }

  // Unless they are due, it puts the written ones in their place. Gives the bytes that they add.
  double ChooseStacks(Snapshot& snapshot) const {
    double bytes = 0;
    const PrefixTotals unused;
    for (PrefixTotals& prefix : snapshot.prefixes) {
      const PrefixTotals* found = written_.Find(prefix.name);
      const PrefixTotals& known = found != nullptr ? *found : unused;
      if (!snapshot.finished && snapshot.wall < stacks_due_)
        std::tie(prefix.stacks, prefix.stack_steps) = std::tie(known.stacks, known.stack_steps);
      if (prefix.stacks != known.stacks) bytes += static_cast<double>(prefix.stacks.size());
    }
    return bytes;
  }

  Written Append(Snapshot snapshot) {
    const bool has_news = snapshot.stalled != written_.stalled ||
                          snapshot.wait.has_value() != written_.wait.has_value();
    if (writes_parts_once_) {
      const bool waits = snapshot.wall - written_.wall < header_.next_part;
      if (waits && !has_news && !snapshot.finished && !file_->empty()) return Written::kAll;
      if (!file_->empty()) return Written::kRefused;
      header_.next_part = std::clamp<Duration>(snapshot.wall / 60, kInterval, kLongestBetweenParts);
    }
    const UnixTime now = std::chrono::system_clock::now();
    const double stacks = ChooseStacks(snapshot);
    Snapshot lean = internal::Lean(snapshot, written_);
    const std::string totals = Closing(lean, now, /*lean=*/true);
    const std::string whole = Closing(snapshot, now, /*lean=*/false);
    const auto size = static_cast<double>(totals.size());
    const double details = static_cast<double>(whole.size()) - size - stacks;
    const bool overdue = snapshot.wall - written_.wall >= kOverdue || has_news;
    const bool must = snapshot.finished || file_->empty();
    const bool due = must || size + (overdue ? 0 : kReserve) <= totals_.Left(snapshot.wall);
    const bool detailed = must || details <= details_.Left(snapshot.wall);
    const bool gives_sign = due || snapshot.wall - last_sign_ >= kOverdue;

    std::string text;
    if (file_->empty()) AppendHeader(text, header_);
    text += backlog_;
    if (due) text += detailed ? whole : totals;
    if (gives_sign && !due) internal::AppendAlive(text, now);
    if (text.empty()) return Written::kAll;
    if (const Written written = file_->Append(text); written != Written::kAll) return written;
    backlog_ = std::string();
    if (gives_sign) last_sign_ = snapshot.wall;
    if (due) {
      totals_.spent += size;
      details_.spent += detailed ? details : 0;
      if (detailed && stacks > 0)
        stacks_due_ = snapshot.wall + std::min(snapshot.wall / 2, kLongestBetweenStacks);
      sums_.clear();
      written_ = detailed ? snapshot : lean;
    }
    return Written::kAll;
  }

  std::string Closing(const Snapshot& snapshot, UnixTime now, bool lean) const {
    std::string text;
    for (const auto& [kind, sum] : sums_) AppendTare(text, sum);
    internal::AppendSnapshot(text, snapshot, written_, now, lean);
    return text;
  }

  Written Amend(const Snapshot& snapshot) {
    std::string text;
    internal::AppendOutcome(text, snapshot);
    return file_->Append(text);
  }

  void Queue(const TareEvent& event, bool disk_is_full) {
    TareRecord record{event};
    if (tare_bytes_ >= kDetailedTareBytesPerDay) record.event.details = {};
    if (tare_bytes_ < kTareBytesPerDay && !(disk_is_full && backlog_.size() >= kMaxBacklogBytes)) {
      const std::size_t before = backlog_.size();
      AppendTare(backlog_, record);
      tare_bytes_ += backlog_.size() - before;
      return;
    }
    record.event.details = {};
    const auto [entry, first] =
        sums_.try_emplace({event.prefix, event.category, event.backend}, record);
    if (first) return;
    TareEvent& sum = entry->second.event;
    entry->second.pieces += 1;
    sum.duration += event.duration;
    sum.step = event.step;
    sum.global_step = event.global_step;
    if (sum.nested_prefix != event.nested_prefix) sum.nested_prefix.clear();
  }

  std::filesystem::path folder_;
  LogHeader header_;
  internal::RunIdFinder run_id_;
  std::optional<internal::LogFile> file_;
  bool failing_ = false;
  bool writes_parts_once_ = false;
  Snapshot written_;
  // Tare that is not on disk yet: lines, and sums by prefix, category and backend.
  std::string backlog_;
  std::map<std::tuple<std::string, std::optional<Category>, std::string>, TareRecord> sums_;
  std::int64_t day_ = 0;
  std::size_t tare_bytes_ = 0;  // In that day.
  Allowance totals_ = kForTotals;
  Allowance details_ = kForDetails;
  Duration last_sign_{};
  Duration stacks_due_{};
};

RunLog::RunLog(std::filesystem::path folder)
    : RunLog(std::move(folder), internal::HeaderOf({}, std::chrono::system_clock::now())) {}

RunLog::RunLog(std::filesystem::path folder, const LogHeader& header) {
  if (folder.empty()) {
    throw std::invalid_argument("the run log's folder is empty: name one, such as \"runs\"");
  }
  // The program may change its working folder before the first write.
  std::error_code error;
  std::filesystem::path absolute = std::filesystem::absolute(folder, error);
  writer_ = std::make_unique<Writer>(std::move(error ? folder : absolute), header);
}

RunLog::~RunLog() = default;

ExporterOptions RunLog::options() const {
  return {.name = "the run log",
          .error_kind = ErrorKind::kLog,
          .interval = writer_->OfWorker() ? kWorkersInterval : kInterval,
          .amend = true};
}

void RunLog::Export(const Snapshot& snapshot, std::span<const TareEvent> events) {
  writer_->Write(snapshot, events);
}

}  // namespace steptare
