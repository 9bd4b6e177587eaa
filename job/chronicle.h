// What is kept of a job's past, in a fixed size: for the live page and for logs alike. The latest
// minutes are kept in more detail than the rest. One thread at a time.
#pragma once

#include <string>
#include <vector>

#include "job/job.h"

namespace steptare::internal {

class Chronicle {
 public:
  static constexpr std::size_t kMaxReadings = 400;
  static constexpr std::size_t kMaxMarks = 300;

  // The rest is about the attempt that began last.
  void BeginAttempt(UnixTime start);
  void Add(const TareRecord& record, int rank);
  void Add(const Event& event, int rank);
  // The first line says where the rank stands.
  void SetStacks(int rank, const std::string& text) { figures_.stacks[rank] = text; }
  void Add(const Snapshot& reading, UnixTime written);
  // For a job in its own process. It takes the new events, and keeps at most one reading a second.
  void AddOwn(const Snapshot& own);
  Job FiguresWith(const Snapshot& own, bool history) const;

  // These need a reading of each attempt. Without `history` only the latest minute's are given.
  Job Figures(bool history = true) const;
  std::size_t Bytes() const;

 private:
  struct Kept {
    std::size_t attempt = 0;
    Duration at{};  // In the job's wall time.
    std::string bytes;
  };

  void AddMark(Mark mark);

  Job figures_;  // With only the last reading of each attempt, and no total.
  std::vector<Kept> kept_;
  std::vector<Event> events_;
  std::map<int, std::int64_t> stalls_;  // By rank, in this attempt.
  std::int64_t own_events_ = 0;
};

// Of a process's own snapshot, with no past.
inline Job JobOf(const Snapshot& own) { return Chronicle().FiguresWith(own, /*history=*/false); }

}  // namespace steptare::internal
