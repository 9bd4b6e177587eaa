// Reads the job's resources, on an exporter's thread: docs/metrics.md.
#pragma once

#include <memory>
#include <mutex>

#include "account/account.h"
#include "base/process/proc.h"
#include "steptare/device.h"
#include "steptare/exporter.h"
#include "trainer/resources/cgroup.h"
#include "trainer/resources/nvml.h"

namespace steptare::internal {

class Sampler final : public Exporter {
 public:
  using DeviceMemory = std::function<std::optional<Device::MemoryUse>()>;
  Sampler(std::shared_ptr<Account> account, DeviceMemory device_memory)
      : account_(std::move(account)), device_memory_(std::move(device_memory)) {}

  static ExporterOptions options();
  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override;
  // Just before the end, on any thread. It waits for no sample that is stuck.
  void SampleOnceMore() noexcept;

 private:
  using Moment = std::chrono::steady_clock::time_point;

  void Sample(const Snapshot& now);
  void ReadMemory(const std::vector<pid_t>& workers, const Snapshot& now);
  // These give what is to be shared out among the prefixes, so far.
  double ReadCpu(const std::vector<pid_t>& workers);
  double ReadDevices();
  // The job's cores as far as they stood idle, but no more than its quota left.
  void ReadIdle(Duration wall, Duration ran);
  void ShareOut(const Snapshot& now, double delay, double joules);
  Duration CpuTime(const char* kind) const {
    return read_.cpu.contains(kind) ? read_.cpu.at(kind) : Duration{};
  }

  const std::shared_ptr<Account> account_;
  const DeviceMemory device_memory_;
  std::timed_mutex mutex_;
  Moment due_;
  std::optional<Cgroup> cgroup_;
  Descendants descendants_;
  Nvml nvml_;
  Snapshot read_;
  Tally idle_, running_, waiting_, throttled_, from_files_, from_disks_;
  std::map<pid_t, double> waited_;  // For a core, by each thread of this process.
  double loop_waited_ = 0;
  // The workers' memory is dear to read.
  Moment workers_due_;
  std::size_t workers_read_ = 0;
  std::int64_t trend_stride_ = 1;
  // As of the latest sharing out.
  std::vector<Duration> net_;
  Duration booked_{};
  double delay_ = 0;
  double joules_ = 0;
  Duration idle_shared_{};
  // As of the latest reading.
  double host_idle_ = 0;
  Duration wall_{};
};

}  // namespace steptare::internal
