#include "python/binding/workers.h"

#include <nanobind/stl/string.h>

#include <thread>

#include "account/snapshot/fields.h"
#include "job/log/reading/worker_logs.h"
#include "steptare/run_log.h"

namespace steptare::python {
namespace {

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

}  // namespace

Snapshot WithWorkers(Snapshot own, const Starter& from, Duration wait) {
  if (from.folder.empty()) return own;
  const internal::Process starter = from.Of(own);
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

void BindWorkers() {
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
      .def("_follow_workers", [](RunObject& self, const nb::bytes& folder, const std::string& id) {
        self.run.AddExporter(
            std::make_shared<WorkersView>(self.run.snapshots(), Starter(self, folder, id)),
            {.name = "following the workers",
             .error_kind = ErrorKind::kMerge,
             .interval = std::chrono::seconds(1)});
      });
}

}  // namespace steptare::python
