// Finds out which run a log's attempt belongs to, from the logs beside it, for the log to state.
// The answer then holds whatever becomes of those logs. One thread at a time.
#pragma once

#include <filesystem>

#include "job/log/records.h"

namespace steptare::internal {

class RunIdFinder {
 public:
  // Call it before each write. Empty while it is not known, and where any reader finds the same.
  const std::string& Find(const std::filesystem::path& folder, const LogHeader& header,
                          const Snapshot& now);

 private:
  std::string id_;
  bool done_ = false;
  unsigned calls_ = 0;
};

}  // namespace steptare::internal
