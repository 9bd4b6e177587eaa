// What the reports keep of a job's compiles, in bounded memory however many there are.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "job/log/records.h"

namespace steptare::internal {

struct Compile {
  TareEvent event;  // With the time of all its pieces.
  int attempt = 0;  // Counted from 1.
  int rank = 0;
};

class CompileTally {
 public:
  // Records must come in the order of their own log.
  void Add(const TareRecord& record, int attempt, int rank);
  // Call it after each attempt.
  void EndAttempt();

  // The longest first. A compile that several ranks made in one step is there once.
  const std::vector<Compile>& costliest() const { return costliest_; }
  // The reason that was given most often for a recompile, if any was.
  std::string CommonestReason() const;
  // Pieces of tare that the log has only as sums.
  std::int64_t summed_pieces() const { return summed_pieces_; }

 private:
  void Close(Compile& compile);

  std::map<int, Compile> open_;  // By rank: the latest, of which more pieces may come.
  std::vector<Compile> costliest_;
  std::map<std::string, std::int64_t> reasons_;
  std::int64_t summed_pieces_ = 0;
};

}  // namespace steptare::internal
