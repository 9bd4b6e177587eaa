#include "trainer/ranks/workers.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <sstream>
#include <tuple>

#include "account/snapshot/headline.h"
#include "account/snapshot/wire.h"
#include "base/process/replace_file.h"
#include "job/ranks/world_merger.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxWorkerTare = 1 << 14;

struct Worker {
  bool starter = false;
  Duration start{};  // On the steady clock, which a host's processes share.
  Snapshot snapshot;
  std::vector<std::tuple<std::string, std::int64_t, std::optional<Category>, Duration>> tare;

  Duration LastStep() const { return start + snapshot.wall - snapshot.last_step_age; }
  bool HasSteps() const {
    return std::ranges::any_of(snapshot.prefixes, [](auto& prefix) { return prefix.steps > 0; });
  }
};

auto Parts(Worker& worker) {
  Identity& identity = worker.snapshot.identity;
  return std::tie(worker.starter, worker.start, identity.run, identity.rank, identity.world_size,
                  identity.replica, worker.snapshot, worker.snapshot.prefixes, worker.tare);
}

class FolderReport final : public Exporter {
 public:
  FolderReport(const Run& run, std::filesystem::path folder, bool starter)
      : source_(run.snapshots()),
        folder_(std::move(folder)),
        name_(std::to_string(getpid()) + "-" + std::to_string(std::random_device()()) + ".worker") {
    worker_.starter = starter;
    worker_.start = std::chrono::steady_clock::now().time_since_epoch() - source_.Read().wall;
  }

  void Export(const Snapshot& snapshot, std::span<const TareEvent> events) override {
    worker_.snapshot = snapshot;
    for (const TareEvent& event : events) {
      if (worker_.tare.size() < kMaxWorkerTare)
        worker_.tare.emplace_back(event.prefix, event.step, event.category, event.duration);
    }
    std::string bytes;
    Put(bytes, worker_);
    // The starter removes the folder at its end, which a worker may outlive.
    if (!std::filesystem::exists(folder_)) return;
    ReplaceFile(folder_ / name_, [&](std::ostream& out) { out << bytes; }, {.make_folders = false});
    if (worker_.starter) Publish(snapshot.finished);
  }

 private:
  void Publish(bool finished) {
    std::optional<WorldView> view = MergeFolder(folder_, finished);
    if (!view) return;
    std::vector<PrefixTotals>& counters = view->counters;
    for (const PrefixTotals& before : counters_) {
      const auto now = std::ranges::find(counters, before.name, &PrefixTotals::name);
      if (now != counters.end())
        Combine(*now, before, [](auto& most, auto earlier) { most = std::max(most, earlier); });
    }
    counters_ = counters;
    source_.PublishWorld(std::make_shared<const WorldView>(std::move(*view)));
  }

  SnapshotSource source_;
  std::filesystem::path folder_;
  std::string name_;
  Worker worker_;
  std::vector<PrefixTotals> counters_;
};

std::vector<Worker> ReadWorkers(const std::filesystem::path& folder) {
  std::vector<Worker> workers;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (file.path().extension() != ".worker") continue;
    const std::string bytes =
        (std::ostringstream() << std::ifstream(file.path(), std::ios::binary).rdbuf()).str();
    std::string_view rest = bytes;
    Worker worker;
    Take(rest, worker);
    if (worker.starter || worker.HasSteps()) workers.push_back(std::move(worker));
  }
  std::ranges::sort(workers, {}, &Worker::start);
  return workers;
}

// The ranks of one process group, or a process that has none.
struct Group {
  std::vector<const Worker*> members;
  WorldView view;
  Duration start{};
  Duration end{};
};

void MergeGroup(Group& group, bool dead) {
  WorldMerger merger;
  std::vector<int> running;
  group.start = group.members[0]->start;
  for (const Worker* worker : group.members) {
    std::vector<TareEvent> events;
    events.reserve(worker->tare.size());
    for (const auto& [prefix, step, category, duration] : worker->tare) {
      events.push_back(
          {.prefix = prefix, .step = step, .category = category, .duration = duration});
    }
    merger.Add(worker->snapshot, events);
    if (!dead) running.push_back(worker->snapshot.identity.rank);
    group.end = std::max(group.end, worker->LastStep());
  }
  group.view = merger.FinalView(running);
  if (group.view.ranks.size() == 1) group.view.job = group.members[0]->snapshot;
}

// Work adds up, and time as far as the groups did not run at once: so the rate is a stopwatch's.
PrefixTotals SumPrefix(const std::vector<Group>& groups, const std::string& name) {
  PrefixTotals sum{.name = name};
  Duration apart{};
  Duration together{};
  Duration covered{};
  for (const Group& group : groups) {
    const PrefixTotals* own = group.view.job.Find(name);
    if (own == nullptr) continue;
    sum += *own;
    if (own->steps == 0) continue;
    apart += group.end - group.start;
    together += std::max(group.end - std::max(covered, group.start), Duration{});
    covered = std::max(covered, group.end);
  }
  const double share = apart > Duration::zero() ? Seconds(together) / Seconds(apart) : 1;
  const auto scale = [&](Duration& time) { time = std::chrono::round<Duration>(time * share); };
  Duration nested = sum.Nested();
  scale(nested);
  scale(sum.steady);
  sum.gross = nested;
  for (Duration& time : sum.time) scale(time), sum.gross += time;
  for (auto& [part, time] : sum.parts) time = std::chrono::floor<Duration>(time * share);
  scale(sum.warmup);
  scale(sum.cpu_delay);
  scale(sum.recompile_time);
  if (groups.size() > 1) sum.trend.clear();
  return sum;
}

WorldView Sum(const std::vector<Group>& groups, Duration wall) {
  WorldView view{.job = groups[0].view.job};
  Snapshot& job = view.job;
  job.identity = {.run = job.identity.run};
  job.prefixes = {{.name = std::string(kNoPrefix)}};
  job.errors = {};
  job.first_step = job.global_step = 0;
  job.pending = {};
  job.total_steps.reset();
  Duration booked{};
  for (const Group& group : groups) {
    const Snapshot& own = group.view.job;
    view.ranks.insert(view.ranks.end(), group.view.ranks.begin(), group.view.ranks.end());
    job.global_step += own.global_step - own.first_step;
    job.finished = job.finished && own.finished;
    if (job.outcome == Outcome::kFinished) {
      std::tie(job.outcome, job.cause, job.message) = std::tie(own.outcome, own.cause, own.message);
    }
    for (std::size_t i = 0; i < job.errors.size(); ++i) job.errors.at(i) += own.errors.at(i);
    for (const PrefixTotals& prefix : own.prefixes) {
      if (job.Find(prefix.name) != nullptr) continue;
      const PrefixTotals& sum = job.prefixes.emplace_back(SumPrefix(groups, prefix.name));
      booked += sum.gross - sum.Nested();
    }
  }
  const auto trains = [](const Group& group) {
    return group.view.job.global_step > group.view.job.first_step;
  };
  job.gauges[std::string(kWorkersSummed)] =
      static_cast<double>(std::ranges::count_if(groups, trains));
  job.wall = std::max(wall, booked);
  job.prefixes[0].gross = job.prefixes[0].time[Category::kOther] = job.wall - booked;
  view.counters = job.prefixes;
  return view;
}

}  // namespace

void ReportToFolder(Run& run, const std::filesystem::path& folder, bool starter) {
  run.AddExporter(std::make_shared<FolderReport>(run, folder, starter),
                  {.name = "the report to the starting process",
                   .error_kind = ErrorKind::kMerge,
                   .interval = std::chrono::seconds(1)});
}

std::optional<WorldView> MergeFolder(const std::filesystem::path& folder, bool dead,
                                     bool with_starter) {
  const std::vector<Worker> workers = ReadWorkers(folder);
  if (std::ranges::all_of(workers, &Worker::starter)) return std::nullopt;
  std::vector<Group> groups;
  Duration end{};
  for (const Worker& worker : workers) {
    end = std::max(end, worker.start + worker.snapshot.wall);
    if (!worker.HasSteps() || (worker.starter && !with_starter)) continue;
    const Identity& own = worker.snapshot.identity;
    const auto lacks_it = [&](const Group& group) {
      const Identity& first = group.members[0]->snapshot.identity;
      return first.world_size == own.world_size && first.run == own.run &&
             std::ranges::none_of(group.members, [&](auto* member) {
               return member->snapshot.identity.rank == own.rank;
             });
    };
    const auto group = std::ranges::find_if(groups, lacks_it);
    (group == groups.end() ? groups.emplace_back() : *group).members.push_back(&worker);
  }
  for (Group& group : groups) MergeGroup(group, dead);
  const bool in_lockstep = groups.size() == 1 && groups[0].view.ranks.size() > 1;
  return in_lockstep ? groups[0].view : Sum(groups, end - workers[0].start);
}

Snapshot WholeJob(const Snapshot& snapshot) {
  if (snapshot.world == nullptr) return snapshot;
  WorldView view = *snapshot.world;
  for (PrefixTotals& prefix : view.job.prefixes) {
    if (prefix.steps == 0 || view.Reporting() == std::ssize(view.ranks)) continue;
    for (const WorkKind kind : {WorkKind::kSamples, WorkKind::kTokens}) {
      if (prefix.work[kind] > 0)
        prefix.doubts.try_emplace(
            std::string(Name(kind)),
            "a process made no last report, so some of its work may be missing. To settle it, let "
            "each end by itself, or run `steptare report` on the logs");
    }
  }
  Snapshot job = view.job;
  job.world = std::make_shared<const WorldView>(std::move(view));
  return job;
}

}  // namespace steptare::internal
