// All runs in some folders, kept up to date. One thread calls Update, and any may read.
//
// A run that ended long ago is put away: it keeps its row, and its logs take no part in the sorting
// of logs into runs. It is taken out again when a log comes that might have to do with it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "toolkit/service/folders.h"
#include "toolkit/service/followed_run.h"

namespace steptare::internal {

class Runs {
 public:
  // It passes over the runs that are not `wanted`.
  explicit Runs(Folders folders, FollowedRun::Listener listener = {},
                std::function<bool(const LoggedRun&)> wanted = {})
      : folders_(std::move(folders)), listener_(std::move(listener)), wanted_(std::move(wanted)) {}

  // Call it about once a second. It lists the folders less often, unless `afresh`.
  void Update(bool afresh = false);

  // Those that are not put away.
  std::vector<std::shared_ptr<const FollowedRun>> Recent() const;
  std::vector<std::shared_ptr<const FollowedRun>> All() const;
  // By its id, or by a name that only one run has.
  std::shared_ptr<const FollowedRun> Find(const std::string& id) const;
  std::vector<std::shared_ptr<const Overview>> Overviews() const;

 private:
  using ById = std::map<std::string, std::shared_ptr<FollowedRun>>;

  void TakeOutThoseConcerned();
  void SortAgain();

  Folders folders_;
  FollowedRun::Listener listener_;
  std::function<bool(const LoggedRun&)> wanted_;
  std::int64_t updates_ = 0;
  std::int64_t next_look_ = 0;
  std::int64_t next_full_look_ = 0;
  mutable std::mutex mutex_;
  ById recent_;
  ById away_;
};

}  // namespace steptare::internal
