// Finds stalls, on an exporter's thread. It takes no GIL and no lock of the job's.
#pragma once

#include <atomic>
#include <memory>

#include "metrics/account/account.h"
#include "steptare/exporter.h"
#include "trainer/watchers/flight_recorder.h"
#include "trainer/watchers/proc.h"
#include "trainer/watchers/stall_rule.h"

namespace steptare::internal {

// Set while a notebook or a prompt waits for its user.
inline std::atomic<bool> process_is_idle{false};

class Watchdog final : public Exporter {
 public:
  Watchdog(std::shared_ptr<Account> account, std::optional<Duration> stall_after,
           std::optional<Duration> abort_after);

  ExporterOptions options() const;
  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override;

 private:
  void EndWait();
  bool IsAtWork(bool compiling, Duration passed);
  bool HasMoved();
  void FollowBetweenPhases(Duration passed);
  void Look();
  void Declare();
  void Publish();

  const std::shared_ptr<Account> account_;
  const std::optional<Duration> abort_after_;
  const bool learns_;
  StallRule rule_;
  Descendants descendants_;
  std::chrono::steady_clock::time_point last_look_ = std::chrono::steady_clock::now();
  Duration last_wall_{};
  int stalls_ = 0;

  // Of the wait under way. Its time leaves out that in which the process was suspended or at work.
  Time since_ = -1;
  Wait wait_;
  std::optional<std::string> stacks_;
  bool stalled_ = false;
  Tally cpu_;
  double cpu_seconds_ = 0;
  std::optional<double> written_;

  // Outside every phase the account shows no movement, so these do.
  Duration unchecked_{};
  Duration thread_cpu_{};
  std::optional<Collective> collective_;
  bool has_moved_ = false;  // Since the stacks were taken.
};

}  // namespace steptare::internal
