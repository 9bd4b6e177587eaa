// What `steptare run` says and leaves at its end.
#include <nanobind/stl/string.h>

#include <fstream>

#include "base/process/settings.h"
#include "job/chronicle.h"
#include "python/binding/workers.h"
#include "steptare/logging.h"
#include "toolkit/service/command_runs.h"
#include "views/answer.h"
#include "views/report.h"

namespace steptare::python {
namespace {

// A signal for the whole group ends the other processes too, and they then write their last
// figures.
constexpr std::chrono::milliseconds kWaitForWorkers{600};
constexpr const char* kNothing =
    "steptare: no training was seen: no measured process called a framework, model, loader or "
    "jitted function again and again\n";

// One `steptare run`, or a cell: the runs that have ended, and what is said of them at its end.
// A signal's thread may come to that at any time, so it is never destroyed.
class Command {
 public:
  Command(const nb::bytes& folder, bool keeps_logs, const std::string& mark, const nb::bytes& json)
      : folder_(folder.c_str()),
        keeps_logs_(keeps_logs),
        json_(json.c_str()),
        below_(mark.empty() ? nullptr : new internal::CommandRuns(folder_, mark)) {}

  void Follow(RunObject& run) const {
    if (below_ == nullptr) return;
    run.run.AddExporter(std::make_shared<Follows>(*below_, run.run.snapshots()),
                        {.name = "following the command's runs",
                         .error_kind = ErrorKind::kMerge,
                         .interval = std::chrono::seconds(1)});
  }

  // Workers may outlast the run that started them, so theirs are read at the end.
  void Add(const Snapshot& own, const Starter& starter) {
    const std::scoped_lock lock(mutex_);
    ended_.emplace_back(own, starter);
  }

  // Whether a process below has trained, now that all have ended.
  bool LookBelow() {
    if (below_ != nullptr) jobs_below_ = below_->Last(kWaitForWorkers);
    return below_ != nullptr && below_->HasRuns();
  }

  // Writes the JSON, and gives the text. A process that ran no script has no table of its own.
  std::string End(Duration wait, bool is_rank_0, bool ran_a_script) {
    std::vector<internal::Job> jobs = OwnJobs(wait);
    if (!is_rank_0) jobs.clear();
    const bool elsewhere = below_ != nullptr && below_->HasRuns();
    jobs.insert(jobs.end(), jobs_below_.begin(), jobs_below_.end());
    const auto matters = [&](const internal::Job& job) {
      return internal::HasWork(job.total) ||
             (job.total.outcome != Outcome::kFinished &&
              (job.total.prefixes.size() > 1 ||
               std::ranges::count(jobs_below_, job.id, &internal::Job::id) > 0));
    };
    const bool any = std::ranges::any_of(jobs, matters);
    std::string text;
    const internal::Job* last = nullptr;
    for (const internal::Job& job : jobs) {
      if (any ? !matters(job) : elsewhere || &job != &jobs.back()) continue;
      if (any || ran_a_script) {
        text += (text.empty() ? "" : "\n") + internal::ClosingText(job) +
                internal::WhereNext(job, keeps_logs_ ? folder_ : "");
      }
      if (last == nullptr || HasTrained(job) || !HasTrained(*last)) last = &job;
    }
    if (last != nullptr && !json_.empty() &&
        !(std::ofstream(json_) << internal::JsonReport(*last) << std::flush))
      text += "steptare: cannot write " + Printable(json_) + "\n";
    if (!any && !elsewhere && is_rank_0) text.insert(0, kNothing);
    if (std::error_code ignored; !keeps_logs_ && !folder_.empty())
      std::filesystem::remove_all(folder_, ignored);
    return text;
  }

 private:
  struct Follows final : Exporter {
    Follows(internal::CommandRuns& of, SnapshotSource own) : runs(of), source(std::move(own)) {}
    void Export(const Snapshot& own, std::span<const TareEvent> /*events*/) override {
      runs.Follow(source, own);
    }
    internal::CommandRuns& runs;
    SnapshotSource source;
  };

  static bool HasTrained(const internal::Job& job) {
    return job.total.global_step > job.total.first_step;
  }

  std::vector<internal::Job> OwnJobs(Duration wait) {
    const std::scoped_lock lock(mutex_);
    std::vector<internal::Job> jobs;
    for (auto& [own, starter] : std::exchange(ended_, {})) {
      try {
        own = WithWorkers(own, starter, std::exchange(wait, {}));
      } catch (const internal::BadLog& error) {
        Log(LogLevel::kWarning, error.what());
      }
      jobs.emplace_back(internal::JobOf(own)).id = own.run_id.empty() ? starter.id : own.run_id;
    }
    return jobs;
  }

  const std::string folder_;
  const bool keeps_logs_;
  const std::string json_;
  internal::CommandRuns* const below_;
  std::mutex mutex_;
  std::vector<std::pair<Snapshot, Starter>> ended_;
  std::vector<internal::Job> jobs_below_;
};

void AtSuddenEnd(Command& self, RunObject& run, const nb::bytes& workers, const std::string& id) {
  auto call = [&self, starter = Starter(run, workers, id)](const Snapshot& own) {
    self.Add(own, starter);
    self.LookBelow();
    return self.End(kWaitForWorkers, own.identity.rank == 0, /*ran_a_script=*/true);
  };
  run.core.account->Annotate(
      [&](Snapshot& /*notes*/) { return run.core.on_sudden_end = call, true; });
}

}  // namespace

void BindCommand(nb::module_& module) {
  module.def("default_log_folder", [] { return nb::bytes(internal::DefaultLogFolder().c_str()); });
  module.def("set_command_mark", [](const std::string& mark) { internal::TheCommand() = {mark}; });
  module.def(
      "make_command",
      [](const nb::bytes& folder, bool keeps_logs, const std::string& mark, const nb::bytes& json) {
        return new Command(folder, keeps_logs, mark, json);
      },
      nb::rv_policy::reference);
  nb::class_<Command>(module, "Command")
      .def("follow", &Command::Follow)
      .def("at_sudden_end", AtSuddenEnd)
      .def("add",
           [](Command& self, const RunObject& run, const nb::bytes& workers,
              const std::string& id) { self.Add(run.run.Snapshot(), Starter(run, workers, id)); })
      .def("look_below", &Command::LookBelow, nb::call_guard<nb::gil_scoped_release>())
      .def("end", [](Command& self, bool is_rank_0, bool ran_a_script) {
        return self.End({}, is_rank_0, ran_a_script);
      });
  nb::borrow<nb::class_<RunObject>>(nb::type<RunObject>()).def("_end_quietly", [](RunObject& run) {
    run.core.account->Annotate([&](Snapshot& /*notes*/) {
      return run.core.on_sudden_end = [](const Snapshot&) { return ""; }, true;
    });
  });
}

}  // namespace steptare::python
