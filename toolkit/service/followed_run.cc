#include "toolkit/service/followed_run.h"

#include <zlib.h>

#include <algorithm>
#include <utility>

#include "base/text/format.h"
#include "job/join_attempts.h"

namespace steptare::internal {
namespace {

constexpr std::int64_t kQuickToRead = 8 << 20;

// With the counters of the attempts before it added, so that none falls at a restart.
std::shared_ptr<const WorldView> WorldOverAttempts(const Job& job) {
  if (job.attempts.back().world == nullptr) return nullptr;
  auto world = std::make_shared<WorldView>(*job.attempts.back().world);
  world->attempt = static_cast<int>(job.attempts.size());
  world->mean_lost = {};
  std::vector<Snapshot> counters;
  for (const AttemptFigures& attempt : job.attempts) {
    counters.push_back(
        {.prefixes = attempt.world != nullptr ? attempt.world->counters : attempt.last().prefixes});
    if (attempt.world == nullptr) continue;
    for (const Cause cause : kCauses) world->mean_lost[cause] += attempt.world->mean_lost[cause];
  }
  world->counters = JoinAttempts(counters).prefixes;
  return world;
}

std::size_t Fingerprint(const LoggedRun& job) {
  std::string text;
  for (const LogOutline& log : job.Logs())
    text += Format("{} {} {} {};", log.path.native(), log.size, log.earlier_parts.size(),
                   OwnId(log.header));
  return std::hash<std::string>()(text);
}

}  // namespace

std::vector<std::string> PathsOf(const LoggedRun& job) {
  std::vector<std::string> paths;
  for (const LogOutline& log : job.Logs()) {
    paths.push_back(log.path);
    for (const Extent& part : log.earlier_parts) paths.push_back(part.path);
  }
  return paths;
}

FollowedRun::FollowedRun(LoggedRun job, const Listener& listener)
    : id_(job.id), job_(std::move(job)) {
  try {
    follower_ = std::make_unique<Follower>(job_, IgnoreWarning, /*dense_end=*/true);
    Publish(listener);
    ReadOn(listener);
  } catch (const std::exception& error) {
    SetDamaged(error.what());
  }
}

FollowedRun::FollowedRun(std::string id, const std::string& fault) : id_(std::move(id)) {
  SetDamaged(fault);
}

void FollowedRun::SetDamaged(const std::string& fault) {
  follower_.reset();
  Overview run;
  run.id = run.name = id_;
  run.state = run.outcome = "damaged";
  run.detail = fault;
  if (!job_.attempts.empty()) {
    run.name = job_.name();
    run.start = job_.attempts.front().Start();
    run.ranks = job_.attempts.back().lead().header.identity.world_size;
  }
  overview_ = std::make_shared<Overview>(std::move(run));
}

void FollowedRun::Publish(const Listener& listener) {
  const Job figures = follower_->Figures(/*history=*/false);
  auto run = std::make_shared<Overview>(OverviewOf(figures));
  job_.attempts.back() = follower_->last_attempt();
  world_ = WorldOverAttempts(figures);
  if (listener) listener(*run, figures);
  overview_ = std::move(run);
}

bool FollowedRun::IsFollowing() const {
  return follower_ != nullptr &&
         std::ranges::any_of(job_.attempts.back().logs, &LogOutline::running);
}

bool FollowedRun::GoesOnWith(const LoggedRun& job) {
  if (!paths_.empty()) return Fingerprint(job) == fingerprint_;
  const auto same = [&](const LogOutline& own, const LogOutline& other) {
    const std::size_t known = own.earlier_parts.size();
    LogHeader header = other.header;
    header.next_part = own.header.next_part;
    if (own.header != header || known > other.earlier_parts.size()) return false;
    if (known < other.earlier_parts.size())
      return own.running && follower_ != nullptr && own.path == other.earlier_parts[known].path;
    // A damaged log stays so as it grows.
    const bool grows = own.running && (follower_ != nullptr || other.size >= own.size);
    return own.path.native() == other.path.native() && (grows || own.size == other.size);
  };
  const bool covers =
      !stale_ && std::ranges::equal(job_.attempts, job.attempts, [&](auto& own, auto& other) {
        return std::ranges::equal(own.logs, other.logs, same);
      });
  if (covers && IsFollowing()) {
    const std::scoped_lock lock(mutex_);
    follower_->TakeNewParts(job.attempts.back());
    job_.attempts.back() = follower_->last_attempt();
  }
  return covers;
}

bool FollowedRun::ReadOn(const Listener& listener) {
  if (follower_ == nullptr || stale_) return !stale_;
  const UnixTime now = std::chrono::system_clock::now();
  const std::scoped_lock lock(mutex_);
  try {
    if (IsFollowing() && follower_->ReadOn(now)) Publish(listener);
  } catch (const std::exception&) {
    stale_ = true;
    return false;
  }
  if (IsFollowing() || now - job_.attempts.back().LastWrite() < kRecentlyEnded) return true;
  std::int64_t bytes = 0;
  for (const LogOutline& log : job_.Logs()) {
    bytes += log.size - log.begin;
    for (const Extent& part : log.earlier_parts) bytes += part.size - part.begin;
  }
  if (bytes > kQuickToRead) kept_ = std::move(follower_);
  follower_.reset();
  world_.reset();
  return true;
}

void FollowedRun::AddLivePaths(std::set<std::string>& paths) const {
  if (!IsFollowing() || stale_) return;
  for (const LogOutline& log : job_.attempts.back().logs) {
    if (!log.running) continue;
    paths.insert(log.path.native());
    for (const Extent& part : log.earlier_parts) paths.insert(part.path.native());
  }
}

bool FollowedRun::PutAway() {
  if (follower_ != nullptr || stale_ || overview_->state == "damaged") return false;
  if (!paths_.empty()) return true;
  const std::scoped_lock lock(mutex_);
  auto run = std::make_shared<Overview>(*overview_);
  const std::string summary = std::exchange(run->summary, "");
  run->summary.shrink_to_fit();
  std::vector<unsigned char> packed(compressBound(summary_bytes_ = summary.size()));
  uLongf size = packed.size();
  if (compress(packed.data(), &size, reinterpret_cast<const Bytef*>(summary.data()),
               summary.size()) != Z_OK)
    throw std::bad_alloc();
  packed_summary_.assign(packed.data(), packed.data() + size);
  overview_ = std::move(run);
  paths_ = PathsOf(job_);
  fingerprint_ = Fingerprint(job_);
  for (const Attempt& attempt : std::exchange(job_, {}).attempts) {
    if (std::string id = OwnId(attempt.lead().header); id != id_)
      other_ids_.push_back(std::move(id));
  }
  return true;
}

std::vector<std::string> FollowedRun::Paths() const {
  const std::scoped_lock lock(mutex_);
  return paths_.empty() ? PathsOf(job_) : paths_;
}

bool FollowedRun::WasListedAs(const std::string& id) const {
  const std::scoped_lock lock(mutex_);
  return internal::WasListedAs(job_, id) || std::ranges::count(other_ids_, id) > 0;
}

void FollowedRun::AppendJson(std::string& out) const {
  const std::scoped_lock lock(mutex_);
  if (paths_.empty()) return internal::AppendJson(out, *overview_);
  Overview run = *overview_;
  run.summary.resize(summary_bytes_);
  uLongf size = summary_bytes_;
  if (uncompress(reinterpret_cast<Bytef*>(run.summary.data()), &size, packed_summary_.data(),
                 packed_summary_.size()) != Z_OK)
    throw std::bad_alloc();
  internal::AppendJson(out, run);
}

std::shared_ptr<const Overview> FollowedRun::overview() const {
  const std::scoped_lock lock(mutex_);
  return overview_;
}

Job FollowedRun::Figures() const {
  std::unique_lock lock(mutex_);
  if (overview_->state == "damaged") throw BadLog(overview_->detail);
  if (follower_ != nullptr || kept_ != nullptr) return (follower_ ? follower_ : kept_)->Figures();
  LoggedRun job = job_;
  const std::vector<std::filesystem::path> paths(paths_.begin(), paths_.end());
  lock.unlock();
  if (!paths.empty()) job = {id_, SortIntoAttempts(FindLogs(paths, IgnoreWarning))};
  return Follower(job, IgnoreWarning, /*dense_end=*/true).Figures();
}

std::vector<Snapshot> FollowedRun::Readings() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Snapshot> readings;
  if (follower_ == nullptr) return readings;
  // A log is some seconds old, and that of a rank which hangs whole grows no more.
  const Duration now = std::chrono::system_clock::now().time_since_epoch();
  for (auto& [rank, own] : follower_->Ranks()) {
    own.identity.run = id_;
    if (own.outcome == Outcome::kRunning)
      own.last_step_age += std::max(now - own.end_unix, Duration{});
    readings.push_back(std::move(own));
  }
  readings.front().world = world_;
  return readings;
}

}  // namespace steptare::internal
