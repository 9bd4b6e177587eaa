// What `steptare run` adds to a run: its workers, and what it leaves at its end.
#include <nanobind/stl/string.h>

#include <fstream>
#include <thread>

#include "account/snapshot/fields.h"
#include "job/chronicle.h"
#include "job/log/reading/worker_logs.h"
#include "python/binding/binding.h"
#include "steptare/logging.h"
#include "steptare/run_log.h"
#include "views/report.h"

namespace steptare::python {
namespace {

using internal::Process;

// A signal for the whole group ends the workers too, and they then write their last figures.
constexpr std::chrono::milliseconds kWaitForWorkers{600};

// What is kept of a run that starts workers.
struct Starter {
  internal::UnixTime start;
  bool is_a_worker_too;  // As rank 0 of its workers, it is counted by its log among theirs.
  std::string folder;    // Of their logs. Empty if it has started none.
  std::string id;

  Starter(const RunObject& self, const nb::bytes& workers, std::string own_id)
      : start(self.core.start),
        is_a_worker_too(self.is_worker),
        folder(workers.c_str()),
        id(std::move(own_id)) {}

  Process Of(Snapshot own) const {
    if (is_a_worker_too) own.prefixes.resize(1);
    if (is_a_worker_too || own.identity.world_size == 1)
      return own.world = nullptr, Process{start, own};
    return {start, internal::WholeJob(own)};
  }
};

// Gives the run's snapshots the world view of its workers.
class WorkersView final : public Exporter {
 public:
  WorkersView(SnapshotSource source, const Starter& starter)
      : source_(std::move(source)), starter_(starter), logs_(starter.folder, starter.id) {}

  void Export(const Snapshot& own, std::span<const TareEvent> /*events*/) override {
    const std::shared_ptr<WorldView> view = logs_.With(starter_.Of(own));
    if (view == nullptr) return;
    for (const PrefixTotals& before : counters_) {
      const auto now = std::ranges::find(view->counters, before.name, &PrefixTotals::name);
      if (now != view->counters.end())
        internal::Combine(*now, before,
                          [](auto& most, auto earlier) { most = std::max(most, earlier); });
    }
    counters_ = view->counters;
    source_.PublishWorld(view);
  }

 private:
  SnapshotSource source_;
  Starter starter_;
  internal::WorkerLogs logs_;
  std::vector<PrefixTotals> counters_;
};

// The run's last snapshot, with the world view of all that its workers have logged.
Snapshot WithWorkers(Snapshot own, const Starter& from, Duration wait) {
  if (from.folder.empty()) return own;
  const Process starter = from.Of(own);
  internal::WorkerLogs logs(from.folder, from.id);
  std::shared_ptr<WorldView> view = logs.With(starter);
  for (constexpr std::chrono::milliseconds kPause{50}; logs.AnyRunning() && wait > Duration::zero();
       wait -= kPause) {
    std::this_thread::sleep_for(kPause);
    view = logs.With(starter);
  }
  if (view != nullptr) own.world = view;
  return own;
}

void AtSuddenEnd(RunObject& self, const nb::bytes& json, const nb::bytes& workers,
                 const std::string& id, bool is_scratch) {
  auto call = [file = std::string(json.c_str()), is_scratch,
               starter = Starter(self, workers, id)](Snapshot& own) {
    std::error_code ignored;
    try {
      own = WithWorkers(own, starter, kWaitForWorkers);
    } catch (const internal::BadLog& error) {
      Log(LogLevel::kWarning, error.what());
    }
    if (is_scratch) std::filesystem::remove_all(starter.folder, ignored);
    if (own.identity.rank == 0 && !file.empty())
      std::ofstream(file) << internal::JsonReport(internal::JobOf(own));
  };
  self.core.account->Annotate(
      [&](Snapshot& /*notes*/) { return self.core.on_sudden_end = call, true; });
}

// Its text, its JSON, whether it has any work, and whether it has trained.
nb::tuple Closing(const RunObject& self, const nb::bytes& workers, const std::string& id) {
  const internal::Job job =
      internal::JobOf(WithWorkers(self.run.Snapshot(), Starter(self, workers, id), {}));
  return nb::make_tuple(internal::ClosingText(job), internal::JsonReport(job),
                        internal::HasWork(job.total), job.total.global_step > job.total.first_step);
}

}  // namespace

void BindScript() {
  nb::borrow<nb::class_<RunObject>>(nb::type<RunObject>())
      .def("_own_id",
           [](const RunObject& self) {
             return OwnId(internal::HeaderOf(self.run.snapshots().identity(), self.core.start));
           })
      .def("_log_for",
           [](RunObject& self, const nb::bytes& folder, const std::string& starter) {
             internal::LogHeader header = internal::HeaderOf({}, self.core.start);
             header.starter = starter;
             self.is_worker = true;
             const auto log = std::make_shared<RunLog>(folder.c_str(), header);
             self.run.AddExporter(log, log->options());
           })
      .def("_follow_workers",
           [](RunObject& self, const nb::bytes& folder, const std::string& id) {
             self.run.AddExporter(
                 std::make_shared<WorkersView>(self.run.snapshots(), Starter(self, folder, id)),
                 {.name = "following the workers",
                  .error_kind = ErrorKind::kMerge,
                  .interval = std::chrono::seconds(1)});
           })
      .def("_at_sudden_end", AtSuddenEnd)
      .def("_closing", Closing);
}

}  // namespace steptare::python
