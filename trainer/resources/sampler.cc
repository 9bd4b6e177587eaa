#include "trainer/resources/sampler.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "account/snapshot/cost.h"
#include "base/process/environment.h"
#include "base/process/thread_id.h"
#include "base/text/format.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxMemoryMarks = 32;
// Reading takes at most one part in so many of a core.
constexpr int kThrift = 1000;

Duration FromSeconds(double seconds) { return Duration(std::llround(seconds * 1e9)); }

void SetIfKnown(AmountByName& amounts, const std::string& name, std::optional<double> amount,
                double unit = 1) {
  if (amount) amounts[name] = *amount * unit;
}

// Each rank of a host may have the whole of it.
std::array<cpu_set_t, 8> OwnCores() {
  std::array<cpu_set_t, 8> set{};
  sched_getaffinity(getpid(), sizeof(set), set.data());
  return set;
}

}  // namespace

ExporterOptions Sampler::options() {
  return {.name = "measuring CPU, memory and GPU use",
          .interval = std::chrono::milliseconds(250),
          .timeout = std::chrono::seconds(1)};
}

void Sampler::Export(const Snapshot& snapshot, std::span<const TareEvent> /*events*/) {
  const std::scoped_lock lock(mutex_);
  if (snapshot.finished || std::chrono::steady_clock::now() < due_) return;
  const Duration start = CpuTimeOf(0);
  Sample(snapshot);
  // A short run needs a few readings too.
  const Duration usual = std::min<Duration>(snapshot.wall / 16, std::chrono::milliseconds(900));
  const Duration longest = std::min<Duration>(snapshot.wall / 16, std::chrono::seconds(10));
  due_ = std::chrono::steady_clock::now() +
         std::clamp<Duration>(kThrift * (CpuTimeOf(0) - start), usual, longest);
}

void Sampler::SampleOnceMore() noexcept try {
  const BlockedSignals blocked;
  const std::unique_lock lock(mutex_,
                              std::chrono::system_clock::now() + std::chrono::milliseconds(50));
  if (!lock) return;
  workers_due_ = Moment::max();
  Sample(account_->Read());
} catch (const std::exception&) {
  account_->Count(ErrorKind::kExporter);
}

void Sampler::Sample(const Snapshot& now) {
  if (!cgroup_) cgroup_.emplace();
  const std::vector<pid_t> workers = descendants_.Now();
  ReadMemory(workers, now);
  const Duration ran = CpuTime("running");
  const double delay = ReadCpu(workers);
  ReadIdle(now.wall, CpuTime("running") - ran);
  ShareOut(now, delay, ReadDevices());
  account_->Annotate([&](Snapshot& notes) {
    const auto own = [](auto& of) {
      return std::tie(of.memory, of.peak_memory, of.memory_trend, of.cpu, of.threads, of.cores,
                      of.read_bytes, of.device_utilization, of.device_watts, of.device_joules,
                      of.device_throttled, of.card_joules);
    };
    own(notes) = own(read_);
    AddHeld(notes.held, read_.held);
    // A device that NVML does not know is known by the rank that uses it.
    const std::string of_rank =
        Format("{}/rank {}", ValidUtf8(HostName()), now.identity.local_rank);
    notes.held.erase(of_rank);
    if (read_.held.empty() && read_.memory.contains("device")) notes.held[of_rank] = 1;
    notes.prefixes.resize(std::max(notes.prefixes.size(), read_.prefixes.size()));
    for (std::size_t i = 0; i < read_.prefixes.size(); ++i) {
      notes.prefixes[i].cpu_delay = read_.prefixes[i].cpu_delay;
      notes.prefixes[i].idle_cores = read_.prefixes[i].idle_cores;
      notes.prefixes[i].joules = read_.prefixes[i].joules;
    }
    return true;
  });
}

void Sampler::ReadMemory(const std::vector<pid_t>& workers, const Snapshot& now) {
  AmountByName& memory = read_.memory;
  const std::string status = TextOfFile("/proc/self/status");
  SetIfKnown(memory, "process", NumberAfter(status, "VmRSS:"), 1024);
  const Moment start = std::chrono::steady_clock::now();
  if (workers.empty()) memory.erase("workers");
  if (!workers.empty() && (start >= workers_due_ ||
                           (workers.size() != workers_read_ && workers_due_ != Moment::max()))) {
    // What a worker shares with its parent is counted there.
    std::optional<double> own;
    for (const pid_t worker : workers) {
      const std::string pages = TextOfFile(ProcOf(worker) + "/smaps_rollup");
      if (const auto dirty = NumberAfter(pages, "Private_Dirty:"))
        own = own.value_or(0) + *dirty + NumberAfter(pages, "Private_Clean:").value_or(0);
    }
    SetIfKnown(memory, "workers", own, 1024);
    workers_due_ = start + std::min<Duration>(kThrift * (std::chrono::steady_clock::now() - start),
                                              std::chrono::minutes(1));
  }
  workers_read_ = workers.size();

  const std::string host = TextOfFile("/proc/meminfo");
  SetIfKnown(memory, "limit", NumberAfter(host, "MemTotal:"), 1024);
  SetIfKnown(memory, "available", NumberAfter(host, "MemAvailable:"), 1024);
  if (const auto group = cgroup_->TightestMemory()) {
    memory["cgroup"] = group->used;
    for (const auto& [kind, bytes] : {std::pair("limit", group->limit),
                                      {"available", std::max(group->limit - group->used, 0.0)}})
      memory[kind] = std::min(memory.try_emplace(kind, bytes).first->second, bytes);
  }
  const std::optional<Device::MemoryUse> device = device_memory_();
  if (device) {
    memory["device"] = device->in_use;
    memory["device_reserved"] = device->reserved;
    memory["device_peak"] = device->peak;
    if (device->limit > 0) memory["device_limit"] = device->limit;
  }
  if (!memory.contains("process")) return;
  const double used =
      memory.at("process") + (memory.contains("workers") ? memory.at("workers") : 0);
  read_.peak_memory = std::max(
      {read_.peak_memory.value_or(0), used, 1024 * NumberAfter(status, "VmHWM:").value_or(0)});

  std::vector<MemoryMark>& marks = read_.memory_trend;
  const std::int64_t last = marks.empty() ? now.first_step : marks.back().global_step;
  if (now.global_step < last) marks.clear();
  if (now.global_step < last + trend_stride_) return;
  marks.push_back({now.global_step, now.wall, used, device ? device->in_use : 0});
  if (marks.size() <= kMaxMemoryMarks) return;
  std::erase_if(marks, [&, first = marks.data()](const MemoryMark& mark) {
    return (&mark - first) % 2 == 1;
  });
  trend_stride_ = (marks.back().global_step - marks.front().global_step) / std::ssize(marks);
}

double Sampler::ReadCpu(const std::vector<pid_t>& workers) {
  std::vector<pid_t> processes = workers;
  processes.push_back(getpid());
  double threads = 0;
  bool has_waits = false;
  std::set<pid_t> alive;
  for (const pid_t process : processes) {
    const std::optional<ProcessState> state = StateOf(process);
    if (!state) continue;
    const bool is_own = process == getpid();
    running_.Note(process, Seconds(is_own ? OwnCpuTime() : state->cpu));
    threads += state->threads;
    const std::string tasks = ProcOf(process) + "/task/";
    for (const pid_t thread : NumbersIn(tasks)) {
      const std::string times = TextOfFile(Format("{}{}/schedstat", tasks, thread));
      const std::optional<double> waited =
          NumberAfter(std::string_view(times).substr(times.find(' ') + 1), "");
      if (!waited || times.starts_with("0 0 0")) continue;
      has_waits = true;
      waiting_.Note(thread, *waited / 1e9);
      if (!is_own) continue;
      // The loop may have come to this thread only now.
      const double before = std::exchange(waited_[thread], *waited / 1e9);
      if (thread == account_->loop_thread()) loop_waited_ += std::max(*waited / 1e9 - before, 0.0);
      alive.insert(thread);
    }
    // That of the process would also hold the workers that have ended, a second time.
    for (const pid_t thread : is_own ? NumbersIn(tasks) : std::vector{process}) {
      if (is_own && thread == ThreadId() && thread != account_->loop_thread()) continue;
      const std::string io =
          TextOfFile(is_own ? Format("{}{}/io", tasks, thread) : ProcOf(process) + "/io");
      if (const auto bytes = NumberAfter(io, "rchar:")) from_files_.Note(thread, *bytes);
      if (const auto bytes = NumberAfter(io, "read_bytes:")) from_disks_.Note(thread, *bytes);
      if (!io.empty()) read_.read_bytes.try_emplace("all");
    }
  }
  if (!read_.read_bytes.empty())
    read_.read_bytes = {{"all", from_files_.Close()}, {"disk", from_disks_.Close()}};
  if (threads == 0) return 0;
  read_.threads = threads;
  read_.cpu["running"] = FromSeconds(running_.Close());
  if (has_waits) read_.cpu["waiting"] = FromSeconds(waiting_.Close());
  const auto cores = OwnCores();
  const int allowed = CPU_COUNT_S(sizeof(cores), cores.data());
  read_.cores = allowed > 0 ? std::optional<double>(allowed) : std::nullopt;
  if (const auto quota = cgroup_->TightestQuota()) {
    read_.cores = std::min(read_.cores.value_or(quota->cores), quota->cores);
    if (quota->throttled_seconds) {
      throttled_.Note(0, *quota->throttled_seconds);
      read_.cpu["throttled"] = FromSeconds(throttled_.Close());
    }
  }
  std::erase_if(waited_, [&](const auto& thread) { return !alive.contains(thread.first); });
  return loop_waited_;
}

void Sampler::ReadIdle(Duration wall, Duration ran) {
  const auto own = OwnCores();
  const std::string times = TextOfFile("/proc/stat");
  bool is_known = false;
  for (const std::string_view line : Words(times, '\n')) {
    if (!line.starts_with("cpu")) break;
    const std::vector<std::string_view> words = Words(line);
    const std::optional<unsigned> core = ParseNumber<unsigned>(words[0].substr(3));
    if (!core || words.size() < 6 || !CPU_ISSET_S(*core, sizeof(own), own.data())) continue;
    // Idle, and idle while something waits for a disk.
    const double ticks =
        NumberAfter(words[4], "").value_or(0) + NumberAfter(words[5], "").value_or(0);
    idle_.Note(static_cast<pid_t>(*core), ticks / static_cast<double>(sysconf(_SC_CLK_TCK)));
    is_known = is_known || ticks > 0;
  }
  const double before = std::exchange(host_idle_, idle_.Close());
  const double room =
      read_.cores.value_or(0) * Seconds(wall - std::exchange(wall_, wall)) - Seconds(ran);
  if (is_known) read_.cpu["idle"] += FromSeconds(std::clamp(room, 0.0, host_idle_ - before));
}

double Sampler::ReadDevices() {
  double joules = 0;
  for (const Nvml::Reading& reading : nvml_.Read()) {
    const std::string name = std::to_string(reading.device);
    SetIfKnown(read_.device_utilization, name, reading.utilization);
    SetIfKnown(read_.device_watts, name, reading.watts);
    SetIfKnown(read_.device_joules, name, reading.joules);
    SetIfKnown(read_.device_throttled, name, reading.throttled);
    joules += reading.joules.value_or(0);
    const std::string card = ValidUtf8(HostName() + "/" + reading.bus);
    SetIfKnown(read_.card_joules, card, reading.joules);
    read_.held[card] = 1;
  }
  return joules;
}

// By the time that has been booked since the last sharing out. The share of tare goes to none.
void Sampler::ShareOut(const Snapshot& now, double delay, double joules) {
  const Duration booked = now.wall - now.pending;
  if (booked <= booked_) return;
  const Duration idle = CpuTime("idle");
  net_.resize(now.prefixes.size());
  read_.prefixes.resize(now.prefixes.size());
  for (std::size_t i = 0; i < now.prefixes.size(); ++i) {
    const Duration net = now.prefixes[i].Net();
    const double share = std::max(Seconds(net - net_[i]), 0.0) / Seconds(booked - booked_);
    net_[i] = net;
    read_.prefixes[i].cpu_delay += FromSeconds(share * std::max(delay - delay_, 0.0));
    read_.prefixes[i].idle_cores += FromSeconds(share * Seconds(idle - idle_shared_));
    read_.prefixes[i].joules += share * (joules - joules_);
  }
  booked_ = booked;
  idle_shared_ = idle;
  delay_ = std::max(delay, delay_);
  joules_ = joules;
}

}  // namespace steptare::internal
