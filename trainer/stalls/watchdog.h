// Runs the watch for stalls on an exporter's thread, and tells what it finds. It takes no GIL, and
// only reads what is the job's.
#pragma once

#include <atomic>
#include <memory>

#include "account/account.h"
#include "base/process/own_thread.h"
#include "base/process/proc.h"
#include "steptare/exporter.h"
#include "trainer/stalls/stall_watch.h"

namespace steptare::internal {

// Set while a notebook or a prompt waits for its user.
inline std::atomic<bool> process_is_idle{false};

class Watchdog final : public Exporter, private Probes {
 public:
  Watchdog(std::shared_ptr<Account> account, const StallRule& rule);

  ExporterOptions options() const;
  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override;

  // For a run that is about to end, from any thread: the stall that it never got out of, if any.
  // `where` is the line at which it fails.
  std::optional<Wait> Conclude(Outcome outcome, const std::string& where);
  // Where the loop stands just now. Any thread may ask.
  Wait Whereabouts() const;

 private:
  double BytesWritten() override;
  Duration CpuTimeOfJob() override;
  Duration CpuTimeOfLoop() override { return CpuTimeOf(account_->loop_thread()); }
  std::optional<Collective> LatestCollective() override { return recorder_.Latest(); }
  void Locate(Wait& wait) override;

  void TellBeginning(const Wait& wait);
  void Announce(std::string_view kind, const std::string& text, const Wait& wait) const;
  void Say(std::string line, std::string stacks = "");

  const std::shared_ptr<Account> account_;
  StallWatch watch_;
  FlightRecorder recorder_;
  Errands messages_;
  Descendants descendants_;
  Tally job_cpu_;
  std::chrono::steady_clock::time_point last_look_ = std::chrono::steady_clock::now();
  std::string stacks_;  // From the latest Locate.
  int stalls_ = 0;
  bool aborting_ = false;
  std::optional<PastStall> last_stall_;  // Only inside Account::Annotate, whose lock guards it.
};

}  // namespace steptare::internal
