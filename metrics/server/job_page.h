// The page of a job in its own process, with the history behind it. Any thread may call it.
#pragma once

#include <functional>
#include <mutex>

#include "job/chronicle.h"
#include "steptare/exporter.h"
#include "views/page/page.h"

namespace steptare::internal {

class JobPage final : public Exporter {
 public:
  explicit JobPage(SnapshotSource source);

  // Takes the tare, for the marks and the list of compiles. The last call runs `on_end`.
  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override;
  // Keeps a reading for the history, at most one a second.
  void Tick() noexcept;

  std::string Page(const PageOptions& options);
  std::string Runs();
  void OnEnd(std::function<void()> call);

 private:
  Job Figures(bool history);

  SnapshotSource source_;
  std::string user_;
  std::mutex mutex_;
  Chronicle chronicle_;
  std::mutex end_mutex_;
  std::function<void()> on_end_;
  std::chrono::steady_clock::time_point next_tick_;

  // A page is served again for twenty times as long as it took to draw, which bounds its cost.
  std::mutex page_mutex_;
  std::string page_;
  std::optional<double> page_range_;
  std::chrono::steady_clock::time_point page_expires_;
};

}  // namespace steptare::internal
