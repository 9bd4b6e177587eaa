// All runs in some folders, kept up to date. One thread calls Update, and any may read.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "toolkit/service/folders.h"
#include "toolkit/service/followed_run.h"

namespace steptare::internal {

class Runs {
 public:
  explicit Runs(std::vector<std::filesystem::path> folders, FollowedRun::Listener listener = {})
      : folders_(std::move(folders)), listener_(std::move(listener)) {}

  // Call it about once a second.
  void Update();

  std::vector<std::shared_ptr<const FollowedRun>> All() const;
  // By its id, or by a name that only one run has.
  std::shared_ptr<const FollowedRun> Find(const std::string& id) const;
  std::vector<std::shared_ptr<const Overview>> Overviews() const;

 private:
  void SortAgain();

  Folders folders_;
  FollowedRun::Listener listener_;
  std::int64_t updates_ = 0;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<FollowedRun>> runs_;
};

}  // namespace steptare::internal
