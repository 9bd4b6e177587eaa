#include "trainer/ranks/rank_merge.h"

#include <algorithm>
#include <bit>
#include <exception>
#include <map>
#include <mutex>
#include <random>
#include <thread>
#include <utility>

#include "base/process/environment.h"
#include "base/process/replace_file.h"
#include "base/text/format.h"
#include "base/text/text.h"
#include "job/whole_job.h"
#include "steptare/logging.h"
#include "trainer/ranks/targets_file.h"

namespace steptare {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr seconds kStoreTime{2};

// Runs of one name that follow each other in a process must not read each other's reports.
std::string DefaultKey(const Identity& identity) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, int>, int> runs;
  const std::scoped_lock lock(mutex);
  return Format("{}/{}", identity.run, runs[{identity.run, identity.rank}]++);
}

MergeOptions Complete(MergeOptions options, const Identity& identity) {
  const Duration interval =
      options.interval.value_or(std::max<Duration>(seconds(2), milliseconds(identity.world_size)));
  if (interval <= Duration::zero() || interval > std::chrono::hours(24) ||
      options.last_wait.value_or(Duration{}) < Duration::zero() ||
      options.last_wait > std::chrono::hours(1)) {
    throw std::invalid_argument(
        "the merge's interval must be above zero and at most a day, and its last wait from zero to "
        "an hour");
  }
  options.interval = interval;
  if (!options.last_wait)
    options.last_wait = std::clamp<Duration>(interval + seconds(1), seconds(3), seconds(10));
  if (!options.targets_file.empty()) {
    if (options.targets_file.extension() != ".json") {
      throw std::invalid_argument("the targets file is '" +
                                  Printable(options.targets_file.native()) +
                                  "': give a name that ends in .json, as Prometheus requires");
    }
    options.targets_file = std::filesystem::absolute(options.targets_file);
  }
  options.address = internal::ReachableAddress(options.address);
  options.key = "steptare/" + (options.key.empty() ? DefaultKey(identity) : options.key) + "/";
  return options;
}

class AfterMerge final : public Exporter {
 public:
  AfterMerge(std::shared_ptr<Exporter> exporter, SnapshotSource source,
             std::shared_future<void> merged, Duration wait)
      : exporter_(std::move(exporter)),
        source_(std::move(source)),
        merged_(std::move(merged)),
        wait_(wait) {}

  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override {
    // After a signal the process has under two seconds, and after a failure the others may never
    // end.
    const Duration brief = std::min<Duration>(wait_, milliseconds(800));
    if (snapshot.finished) merged_.wait_for(snapshot.outcome == Outcome::kFinished ? wait_ : brief);
    exporter_->Export(snapshot.finished ? source_.Read() : snapshot, events);
  }

 private:
  std::shared_ptr<Exporter> exporter_;
  SnapshotSource source_;
  std::shared_future<void> merged_;
  Duration wait_;
};

}  // namespace

RankMerge::RankMerge(SnapshotSource source, std::shared_ptr<Store> store, MergeOptions options)
    : source_(std::move(source)),
      options_(Complete(std::move(options), source_.identity())),
      store_(std::move(store)) {
  const Identity& identity = source_.identity();
  if (store_ == nullptr && identity.world_size > 1) {
    throw std::invalid_argument("merging ranks needs a store, but it is null");
  }
  const std::string restarts = internal::Variable("TORCHELASTIC_RESTART_COUNT");
  report_.attempt = internal::ParseNumber<std::uint16_t>(restarts).value_or(0) + 1;
  if (identity.rank == 0) collector_.emplace(options_.key, identity.world_size, report_.attempt);
  std::random_device random;
  report_.process = std::uniform_int_distribution<std::int64_t>(0, 1LL << 56)(random);
  report_.address = options_.address;
}

ExporterOptions RankMerge::options() const {
  return {.name = "merging ranks",
          .error_kind = ErrorKind::kMerge,
          .interval = *options_.interval,
          .timeout = kStoreTime + (collector_ ? *options_.last_wait : kStoreTime)};
}

void RankMerge::Export(const Snapshot& snapshot, std::span<const TareEvent> events) {
  quiet_calls_ = std::max(quiet_calls_ - 1, 0);
  try {
    collector_ ? Merge(snapshot, events) : Publish(snapshot, events);
    quiet_calls_ = 0;
  } catch (const StoreNotReady&) {
    if (!options_.if_possible && (quiet_calls_ == 0 || snapshot.finished)) throw;
  }
}

void RankMerge::Publish(const Snapshot& snapshot, std::span<const TareEvent> events) {
  report_.Advance(snapshot, events);
  store_->Set(internal::RankKey(options_.key, snapshot.identity.rank), internal::Encode(report_));
  report_.MarkSent();
  if (options_.address.empty() || !jobs_page_.empty() || !std::has_single_bit(++publications_))
    return;
  jobs_page_ = store_->Get(std::array{options_.key + "page"}).at(0);
  if (!jobs_page_.empty()) source_.Describe(internal::kJobsPage, jobs_page_);
}

// Whatever fails, the view is published: it says which ranks are not being heard.
void RankMerge::Merge(const Snapshot& snapshot, std::span<const TareEvent> events) {
  collector_->AddOwn(snapshot, events);
  std::exception_ptr fault;
  try {
    if (snapshot.identity.world_size > 1) ReadOthers(snapshot.finished);
    if (snapshot.identity.world_size > 1 && jobs_page_ != options_.address) {
      store_->Set(options_.key + "page", options_.address);
      jobs_page_ = options_.address;
    }
  } catch (const std::exception&) {
    fault = std::current_exception();
  }
  const auto view = std::make_shared<const WorldView>(collector_->View(snapshot.finished));
  if (!IsAlone()) source_.PublishWorld(view);
  if (snapshot.finished) final_view_.set_value();
  if (!IsAlone()) WarnOfSilence(*view);
  OfferTargets();
  if (fault) std::rethrow_exception(fault);
}

void RankMerge::ReadOthers(bool last) {
  const auto deadline = std::chrono::steady_clock::now() + *options_.last_wait;
  collector_->Read(*store_);
  // In a run of a few seconds the others may not have had their turn.
  if (++reads_; !last || (IsAlone() && reads_ > 3)) return;
  collector_->BeginLastWait();
  for (milliseconds pause(5); collector_->Awaits();) {
    const Duration left = deadline - std::chrono::steady_clock::now();
    if (left <= Duration::zero()) break;
    std::this_thread::sleep_for(std::min<Duration>(pause, left));
    pause = std::min(pause * 2, milliseconds(250));
    collector_->Read(*store_);
  }
}

void RankMerge::WarnOfSilence(const WorldView& view) {
  const int dead = view.Count(RankState::kDead);
  const int silent = dead + (view.job.finished ? view.Count(RankState::kMissing) : 0);
  if (std::exchange(silent_, silent) >= silent) return;
  const auto first = std::ranges::find(
      view.ranks, dead > 0 ? RankState::kDead : RankState::kMissing, &RankView::state);
  Log(LogLevel::kWarning,
      Format("no news from rank {}{}: the job's figures hold only the work that has been reported",
             first - view.ranks.begin(), silent > 1 ? Format(" and {} more", silent - 1) : ""));
}

void RankMerge::OfferTargets() {
  if (options_.targets_file.empty()) return;
  std::vector<std::string> addresses = collector_->Addresses();
  addresses[0] = options_.address;
  std::string text = internal::TargetsText(addresses);
  if (text == targets_) return;
  internal::ReplaceFile(options_.targets_file, [&](std::ostream& out) { out << text; });
  targets_ = std::move(text);
}

std::shared_ptr<Exporter> RankMerge::Before(std::shared_ptr<Exporter> exporter,
                                            ExporterOptions& its_options) const {
  if (!collector_) return exporter;
  const Duration wait = options().timeout;
  its_options.timeout = std::min<Duration>(its_options.timeout + wait, std::chrono::hours(24));
  return std::make_shared<AfterMerge>(std::move(exporter), source_, has_final_view_, wait);
}

}  // namespace steptare
