// Samples the loop's Python stack at random moments, on an exporter's thread: docs/rules.md. It
// takes no GIL and no lock of the loop's.
#pragma once

#include <condition_variable>
#include <list>
#include <random>

#include "account/account.h"
#include "base/process/proc.h"
#include "steptare/exporter.h"
#include "trainer/lines/line_book.h"
#include "trainer/lines/sampled_process.h"

namespace steptare::internal {

class LineSampler final : public Exporter {
 public:
  explicit LineSampler(std::shared_ptr<Account> account);

  static ExporterOptions options();
  // Shares out what has been booked, and then takes the next samples.
  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override;
  // Just before the end, on any thread. It waits for no sample that is stuck.
  void Conclude() noexcept;

 private:
  double MeanInterval(std::int64_t prefix) const;
  void Sample(double seconds);
  // `glimpse` becomes that of the same moment.
  std::vector<CodeFrame> LoopsFrames(Account::Glimpse& glimpse);
  // Those of a worker or thread that is making a batch. Empty if none is.
  std::vector<CodeFrame> LoadersFrames(bool is_torchs);
  void FindWorkers();
  void Publish(const Snapshot& now);

  const std::shared_ptr<Account> account_;
  std::timed_mutex mutex_;
  std::condition_variable_any concluded_;
  std::atomic<bool> is_over_{false};
  LineBook book_;
  TellingFrames telling_;
  std::optional<SampledProcess> own_;
  Descendants descendants_;
  std::list<SampledProcess> workers_;
  Duration workers_due_{};
  struct Pace {
    double seconds = 0;  // That have been sampled.
    double cost = 0;     // Of a sample, of late.
  };
  std::array<Pace, kMaxPrefixes> paces_;
  std::minstd_rand random_;
};

}  // namespace steptare::internal
