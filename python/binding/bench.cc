// The torch-free part of `steptare bench`, as steptare._core._bench. Paths and arguments come as
// bytes, since they need not be UTF-8.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "base/text/text.h"
#include "python/binding/binding.h"
#include "python/binding/callbacks.h"
#include "toolkit/bench/driver.h"
#include "toolkit/bench/job.h"
#include "toolkit/bench/plan.h"

namespace steptare::python {
namespace {

using nb::literals::operator""_a;
using Names = std::vector<std::string>;

struct Benchmark {
  BenchOptions options;
  std::vector<BenchCase> cases;
};

std::string Text(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::bytes Bytes(const std::filesystem::path& path) { return nb::bytes(path.c_str()); }

template <typename Enum, std::size_t kCount>
std::vector<Enum> FromNames(const Names& names, const std::array<Enum, kCount>& values) {
  std::vector<Enum> chosen;
  for (const std::string& name : names) {
    const auto* found = std::ranges::find(values, name, [](Enum value) { return Name(value); });
    if (found == values.end())
      throw std::invalid_argument("'" + name + "' is not a mode or a task");
    chosen.push_back(*found);
  }
  return chosen;
}

// `given` is the parsed command line: Arguments in bench/_arguments.py.
void Plan(Benchmark* self, nb::handle given, const nb::bytes& log_dir, const std::string& kind,
          const Names& kind_modes, bool trains) {
  const auto time = [&](const char* name) {
    const std::chrono::duration<double> seconds(nb::cast<double>(given.attr(name)));
    return std::chrono::round<Duration>(seconds);
  };
  const BenchOptions options{
      .name = Utf8(given.attr("model").attr("name")),
      .modes = FromNames(nb::cast<Names>(given.attr("mode")), kBenchModes),
      .tasks = FromNames(nb::cast<Names>(given.attr("task")), kBenchTasks),
      .batch_sizes = nb::cast<std::vector<std::int64_t>>(given.attr("batch_size")),
      .world_sizes = nb::cast<std::vector<int>>(given.attr("world_size")),
      .threads = nb::cast<std::optional<int>>(given.attr("threads")),
      .warmup_steps = nb::cast<std::int64_t>(given.attr("warmup")),
      .min_steps = nb::cast<std::int64_t>(given.attr("steps")),
      .min_time = time("seconds"),
      .timeout = time("timeout"),
      .log_dir = Text(log_dir),
      .progress = !nb::cast<bool>(given.attr("quiet"))};
  auto cases = internal::PlanCases(options, {kind, FromNames(kind_modes, kBenchModes), trains});
  new (self) Benchmark{options, std::move(cases)};
}

nb::tuple RunCases(const Benchmark& self, const std::vector<nb::bytes>& command) {
  internal::Launch launch{.command = {Text(command.at(0))}, .check_interrupt = [] {
                            const nb::gil_scoped_acquire gil;
                            if (PyErr_CheckSignals() != 0) throw nb::python_error();
                          }};
  for (const nb::bytes& word : command) launch.command.arguments.push_back(Text(word));
  BenchReport report;
  {
    const nb::gil_scoped_release released;
    report = internal::RunCases(self.cases, self.options, launch);
  }
  return nb::make_tuple(report.Table(), report.Json(), report.ExitStatus());
}

internal::RankJob OwnJob() { return internal::RankJob::FromEnvironment().value(); }

nb::dict DescribeJob(const Benchmark& self) {
  const internal::RankJob job = OwnJob();
  const BenchCase& own = self.cases.at(job.case_index);
  nb::dict fields;
  fields["mode"] = std::string(Name(own.mode));
  fields["training"] = own.task == BenchTask::kTraining;
  fields["batch_size"] = own.batch_size;
  fields["rank"] = job.rank;
  fields["world_size"] = own.world_size;
  fields["run_name"] = internal::RunName(self.options, own);
  fields["log_dir"] = Bytes(job.timed ? internal::LogFolder(self.options, own) : "");
  fields["store"] = Bytes(job.StorePath());
  return fields;
}

void Measure(const Benchmark& self, RunObject& run, const nb::callable& step,
             const nb::callable& largest, nb::handle device, const nb::callable& peak_device_bytes,
             std::int64_t batch_size, const std::string& device_name, int threads,
             const Names& warnings) {
  const internal::RankJob job = OwnJob();
  const internal::Workload workload{
      .setup = {batch_size, device_name, threads, warnings},
      .step = [&] { step(); },
      .largest = [&](std::int64_t value) { return nb::cast<std::int64_t>(largest(value)); },
      .device = device.is_none() ? nullptr : MakeDevice(device),
      .peak_device_bytes =
          [&] { return nb::cast<std::optional<std::int64_t>>(peak_device_bytes()); }};
  job.WriteOutcome(internal::MeasureCase(run.run, workload, self.options,
                                         self.cases.at(job.case_index).task, job.timed));
}

void Fail(const std::string& cause, const nb::str& message, const nb::str& details) {
  using Cause = BenchFailure::Cause;
  const Cause other = cause == "inputs" ? Cause::kInputs : Cause::kCase;
  OwnJob().WriteOutcome(
      BenchFailure{cause == "model" ? Cause::kModel : other, Utf8(message), Utf8(details)});
}

}  // namespace

void BindBench(nb::module_& module) {
  nb::module_ bench = module.def_submodule("_bench");
  const BenchOptions defaults;
  bench.attr("BATCH_SIZE") = kDefaultBatchSize;
  bench.attr("WARMUP_STEPS") = defaults.warmup_steps;
  bench.attr("STEPS") = defaults.min_steps;
  bench.attr("SECONDS") = Seconds(defaults.min_time);
  bench.attr("TIMEOUT") = Seconds(defaults.timeout);
  bench.def("printable", [](const nb::str& text) { return Printable(Utf8(text)); });
  bench.def("fail", Fail);
  bench.def("own_loss", [](const std::vector<std::pair<bool, bool>>& given) {
    std::vector<internal::Output> outputs(given.size());
    for (std::size_t i = 0; i < given.size(); ++i) outputs[i] = {given[i].first, given[i].second};
    return internal::OwnLoss(outputs);
  });
  nb::class_<Benchmark>(bench, "Benchmark")
      .def("__init__", Plan, "arguments"_a, "log_dir"_a, "kind"_a, "kind_modes"_a, "trains"_a)
      .def("run", RunCases)
      .def("job", DescribeJob)
      .def("measure", Measure, "run"_a, "step"_a, "largest"_a, "device"_a.none(),
           "peak_device_bytes"_a, "batch_size"_a, "device_name"_a, "threads"_a, "warnings"_a);
}

}  // namespace steptare::python
