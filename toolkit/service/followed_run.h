// One run of the service. One thread updates it, and any may read.
#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "job/overview.h"
#include "metrics/metric_families.h"
#include "toolkit/service/follower.h"

namespace steptare::internal {

// For how long a run that has ended stays in /metrics.
inline constexpr std::chrono::minutes kRecentlyEnded{15};

std::vector<std::string> PathsOf(const LoggedRun& job);

class FollowedRun {
 public:
  // Told of each new state of the run.
  using Listener = std::function<void(const Overview&, const Job&)>;

  FollowedRun(LoggedRun job, const Listener& listener);
  // A file that is no readable log.
  FollowedRun(std::string id, const std::string& fault);

  // Whether it holds all that these logs had, or will read it. If so, it takes up the new parts of
  // those that are running.
  bool GoesOnWith(const LoggedRun& job);
  // Reads what was appended. False if a log was cut or replaced, so that it must be read afresh.
  bool ReadOn(const Listener& listener);
  void AddLivePaths(std::set<std::string>& paths) const;
  // Keeps only its row and the names of its files, unless it is live, damaged or has just ended.
  bool PutAway();
  std::vector<std::string> Paths() const;

  // Whether one of its logs was listed under that id, before it showed which run it belongs to.
  bool WasListedAs(const std::string& id) const;
  // Once the run is put away, only AppendJson has its summary.
  std::shared_ptr<const Overview> overview() const;
  void AppendJson(std::string& out) const;
  // Throws BadLog.
  Job Figures() const;
  // Each rank's metrics and the world view, while the run is live or has ended recently.
  std::vector<Snapshot> Readings() const;

 private:
  bool IsFollowing() const;
  void Publish(const Listener& listener);
  void SetDamaged(const std::string& fault);

  const std::string id_;
  LoggedRun job_;  // The logs of its last attempt are as far as they have been read.
  bool stale_ = false;
  mutable std::mutex mutex_;
  std::shared_ptr<const Overview> overview_;
  // Dropped some time after the end, where the logs are quick to read again.
  std::unique_ptr<Follower> follower_;
  std::unique_ptr<Follower> kept_;
  std::shared_ptr<const WorldView> world_;
  // In place of job_, once it is put away.
  std::vector<std::string> paths_;
  std::vector<std::string> other_ids_;
  std::size_t fingerprint_ = 0;
  std::vector<unsigned char> packed_summary_;
  std::size_t summary_bytes_ = 0;
};

}  // namespace steptare::internal
