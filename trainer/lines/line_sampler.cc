#include "trainer/lines/line_sampler.h"

#include <algorithm>

namespace steptare::internal {
namespace {

constexpr int kSamplesPerCall = 48;
// Sampling may take a share of a core that falls as a prefix's samples suffice: these seconds over
// the prefix's time, within the two bounds.
constexpr double kCpuSeconds = 0.08;
constexpr double kLeastCpuShare = 0.001;
constexpr double kMostCpuShare = 0.03;
// In seconds. A sample is taken to cost at least this, so that a fast host samples no more often.
constexpr double kCheapestSample = 1e-4;
constexpr double kShortestInterval = 0.005;
constexpr double kLongestInterval = 1;
constexpr std::size_t kMaxWorkersSampled = 4;

bool HasFrame(const std::vector<CodeFrame>& frames, std::string_view function) {
  return std::ranges::count(frames, function, &CodeFrame::function) > 0;
}

}  // namespace

LineSampler::LineSampler(std::shared_ptr<Account> account)
    : account_(std::move(account)), book_(account_->Read()), random_(account_->Now().count()) {}

ExporterOptions LineSampler::options() {
  return {.name = "the sampling of lines",
          .interval = std::chrono::microseconds(100),
          .timeout = std::chrono::seconds(1)};
}

double LineSampler::MeanInterval(std::int64_t prefix) const {
  const auto& [seconds, cost] = paces_[prefix];
  const double share = std::clamp(kCpuSeconds / (seconds + 1e-9), kLeastCpuShare, kMostCpuShare);
  return std::clamp(std::max(cost, kCheapestSample) / share, kShortestInterval, kLongestInterval);
}

void LineSampler::Export(const Snapshot& snapshot, std::span<const TareEvent> /*events*/) {
  std::unique_lock lock(mutex_);
  if (snapshot.finished || is_over_) return;
  Publish(snapshot);
  if (!own_) {
    own_.emplace(getpid());
    own_->Threads();
  }
  for (int i = 0; i < kSamplesPerCall; ++i) {
    const Duration cpu = CpuTimeOf(0);
    const std::int64_t prefix = account_->Glance().place.prefix;
    const double mean = MeanInterval(prefix);
    const std::chrono::duration<double> pause(std::uniform_real_distribution(0.25, 1.75)(random_) *
                                              mean);
    if (concluded_.wait_for(lock, pause, [&] { return is_over_.load(); })) return;
    Sample(mean);
    paces_[prefix].seconds += mean;
    paces_[prefix].cost += (Seconds(CpuTimeOf(0) - cpu) - paces_[prefix].cost) / 64;
  }
}

void LineSampler::Conclude() noexcept try {
  const BlockedSignals blocked;
  const bool was_over = is_over_.exchange(true);
  const std::unique_lock lock(mutex_,
                              std::chrono::system_clock::now() + std::chrono::milliseconds(50));
  concluded_.notify_all();
  if (!lock || was_over) return;
  Publish(account_->ReadAsEnded());
  workers_.clear();
  own_.reset();
} catch (const std::exception&) {
  account_->Count(ErrorKind::kExporter);
}

void LineSampler::Publish(const Snapshot& now) {
  book_.Share(now);
  account_->Annotate([&](Snapshot& notes) { return book_.Fill(notes), true; });
}

void LineSampler::Sample(double seconds) {
  if (!own_->IsReadable()) return;
  Account::Glimpse glimpse = account_->Glance();
  std::vector<CodeFrame> frames = LoopsFrames(glimpse);
  const Place& place = glimpse.place;
  const bool is_tare = !place.undecided && IsTare(place.category);
  const Wait named = account_->Named(place);
  TimeSlot slot{named.category, named.part};
  if (slot.category != Name(Category::kStep)) slot.part.clear();
  if (slot.category == Name(Category::kStep) && slot.part.empty()) slot.part = kRestPart;
  if (!frames.empty() && frames.back().function == kNativeMark && slot.part == kRestPart &&
      glimpse.follows_forward)
    frames.back().function = kLossMark;
  // An inferred loop's first fetch and forward come before it is known to train.
  const bool is_in_loop =
      place.prefix != 0 || place.category == Category::kDataWait || place.part != kRest;
  if (!frames.empty() && glimpse.steps == 0 && is_in_loop && !is_tare)
    frames.insert(frames.begin(), MarkFrame(kFirstStepMark));
  book_.Add({account_->Elapsed(), seconds, static_cast<std::size_t>(place.prefix), slot, is_tare,
             CodeStack{slot, std::move(frames)}.Key()});
}

std::vector<CodeFrame> LineSampler::LoopsFrames(Account::Glimpse& glimpse) {
  const Place& place = glimpse.place;
  const auto is_as_before = [&] {
    const Place before = std::exchange(glimpse, account_->Glance()).place;
    return before.part == place.part && before.category == place.category;
  };
  const pid_t loop = account_->loop_thread();
  SampledProcess::Sight sight = own_->Look(loop, is_as_before);
  if (sight.frames.empty() && loop != getpid()) sight = own_->Look(getpid(), is_as_before);
  if (sight.frames.empty()) return {};
  for (const pid_t thread :
       sight.doing == Doing::kWaitsForGil ? own_->Threads() : std::vector<pid_t>()) {
    const SampledProcess::Sight other =
        thread == loop ? SampledProcess::Sight() : own_->Look(thread);
    if (other.doing != Doing::kHoldsGil) continue;
    std::vector<CodeFrame> frames = telling_.Of(other.frames, other.doing);
    frames.back() = MarkFrame(kGilMark);
    frames.insert(frames.begin(), MarkFrame(kThreadMark));
    return frames;
  }
  std::vector<CodeFrame> frames = telling_.Of(sight.frames, sight.doing, place.part != kRest);
  const bool waits_for_data =
      place.category == Category::kDataWait || place.category == Category::kPrepare;
  if (!waits_for_data || frames.back().function != kWaitMark || !StandsInQueue(sight.frames))
    return frames;
  const std::vector<CodeFrame> loader = LoadersFrames(HasFrame(frames, kLoaderMark));
  if (loader.empty()) return frames;
  while (!frames.empty() && !frames.back().HasLine()) frames.pop_back();
  frames.insert(frames.end(), loader.begin(), loader.end());
  return frames;
}

std::vector<CodeFrame> LineSampler::LoadersFrames(bool is_torchs) {
  std::vector<std::pair<SampledProcess*, pid_t>> threads;
  const bool looks_for_more = account_->Elapsed() >= workers_due_;
  if (looks_for_more) FindWorkers();
  for (SampledProcess& worker : workers_) threads.emplace_back(&worker, worker.id());
  for (const pid_t thread : is_torchs ? std::vector<pid_t>() : own_->Threads()) {
    if (thread != account_->loop_thread()) threads.emplace_back(&*own_, thread);
  }
  std::ranges::shuffle(threads, random_);
  for (const auto& [process, thread] : threads) {
    const SampledProcess::Sight sight = process->Look(thread);
    if (sight.frames.empty() || StandsInQueue(sight.frames)) continue;
    std::vector<CodeFrame> frames = telling_.Of(sight.frames, sight.doing);
    if (is_torchs ? !HasFrame(frames, kWorkerMark)
                  : std::ranges::count(frames, CodeFrame::kOwn, &CodeFrame::kind) == 0)
      continue;
    if (!is_torchs)
      frames.insert(frames.begin(), MarkFrame(process == &*own_ ? kThreadMark : kWorkerMark));
    return frames;
  }
  // Those of another loader may be the busy ones.
  if (looks_for_more && workers_.size() == kMaxWorkersSampled) workers_.pop_front();
  return {};
}

void LineSampler::FindWorkers() {
  const Duration before = CpuTimeOf(0);
  std::vector<pid_t> all = descendants_.Now();
  workers_.remove_if([&](const SampledProcess& worker) {
    return std::erase(all, worker.id()) == 0 || !worker.IsReadable();
  });
  std::ranges::shuffle(all, random_);
  for (const pid_t process : all) {
    if (workers_.size() < kMaxWorkersSampled) workers_.emplace_back(process);
  }
  workers_due_ = account_->Elapsed() + 20 * (CpuTimeOf(0) - before);
}

}  // namespace steptare::internal
