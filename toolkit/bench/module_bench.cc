#include "steptare/module_bench.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/StringUtil.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/nn/modules/embedding.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>
#include <torch/version.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/comm.hpp>
#include <unordered_set>

#include "steptare/run_log.h"
#include "steptare/torch_device.h"
#include "steptare/torchscript_watch.h"
#include "toolkit/bench/ddp_reducer.h"
#include "toolkit/bench/driver.h"
#include "toolkit/bench/gloo_backend.h"
#include "toolkit/bench/job.h"
#include "toolkit/bench/plan.h"

namespace steptare {
namespace {

using internal::RankJob;
using Group = c10::intrusive_ptr<c10d::ProcessGroup>;
using Tensors = std::vector<at::Tensor>;

// Small, so that the weights stay in range however long the timing goes on.
constexpr double kLearningRate = 1e-6;

struct UnusableModel : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

struct Subject {
  ModuleParts parts;
  Tensors inputs;
};

void AddOnce(std::vector<ModuleParts::Entry>& entries, std::unordered_set<const void*>& seen,
             const std::string& name, const at::Tensor& tensor) {
  if (!tensor.defined() || !seen.insert(tensor.unsafeGetTensorImpl()).second) return;
  if (!tensor.is_cpu() && !tensor.is_meta()) {
    throw UnusableModel("'" + name + "' is on " + tensor.device().str() +
                        ": return the module on the CPU or on meta, so that it is sharded "
                        "before it moves and the device never holds two copies");
  }
  entries.push_back({name, tensor});
}

Subject Open(const NativeModel& model, const BenchCase& bench_case, const Placement&, Run&) {
  if (!model.module) throw UnusableModel("the factory's module is null");
  model.module->train(bench_case.task == BenchTask::kTraining);
  Subject subject{{.forward = model.forward}, model.inputs};
  std::unordered_set<const void*> seen;
  for (const auto& item : model.module->named_parameters()) {
    AddOnce(subject.parts.parameters, seen, item.key(), item.value());
  }
  for (const auto& item : model.module->named_buffers()) {
    AddOnce(subject.parts.buffers, seen, item.key(), item.value());
  }
  std::unordered_set<const void*> sparse;
  const auto note_if_sparse = [&](const auto* table) {
    if (table && table->options.sparse()) sparse.insert(table->weight.unsafeGetTensorImpl());
  };
  for (const auto& module : model.module->modules()) {
    note_if_sparse(module->as<torch::nn::Embedding>());
    note_if_sparse(module->as<torch::nn::EmbeddingBag>());
  }
  for (ModuleParts::Entry& entry : subject.parts.parameters) {
    entry.sparse_gradient = sparse.contains(entry.tensor.unsafeGetTensorImpl());
  }
  return subject;
}

Subject Open(ScriptModel model, const BenchCase& bench_case, const Placement&, Run&) {
  if (model.module.hasattr("training")) model.module.train(bench_case.task == BenchTask::kTraining);
  if (bench_case.mode == BenchMode::kEager) torch::jit::setGraphExecutorOptimize(false);
  Subject subject{.inputs = model.inputs};
  std::unordered_set<const void*> seen;
  for (const auto& item : model.module.named_parameters()) {
    AddOnce(subject.parts.parameters, seen, item.name, item.value);
  }
  for (const auto& item : model.module.named_buffers()) {
    AddOnce(subject.parts.buffers, seen, item.name, item.value);
  }
  subject.parts.forward = [module = model.module](const Tensors& inputs) mutable {
    return module.forward({inputs.begin(), inputs.end()});
  };
  return subject;
}

Subject Open(const PackagedModel& model, const BenchCase&, const Placement&, Run& run) {
  if (!std::filesystem::exists(model.path)) {
    throw UnusableModel("there is no package '" + model.path.string() + "'");
  }
  const CompileSpan loading = run.Compiling("aoti");
  const auto loader =
      std::make_shared<torch::inductor::AOTIModelPackageLoader>(model.path.string());
  return {{.forward = [loader](const Tensors& inputs) { return c10::IValue(loader->run(inputs)); }},
          model.inputs};
}

c10::Device ChooseDevice(const std::string& wanted, int rank, int world_size) {
  if (wanted == "cpu") return c10::kCPU;
  const std::optional<c10::DeviceType> type = at::accelerator::getAccelerator(/*checked=*/false);
  const int count = type ? c10::impl::VirtualGuardImpl(*type).deviceCount() : 0;
  if (wanted == "auto" && count == 0) return c10::kCPU;
  const std::string present = count > 0 ? c10::DeviceTypeName(*type, /*lower_case=*/true) : "";
  if (wanted != "auto" && (count == 0 || wanted != present)) {
    throw UnusableModel("the device '" + wanted + "' is not available: use cpu" +
                        (count > 0 ? " or " + present : ""));
  }
  if (world_size > count) {
    throw std::runtime_error(c10::str(world_size, " ranks need one ", present,
                                      " device each, but there are only ", count));
  }
  const auto index = static_cast<c10::DeviceIndex>(rank);
  at::accelerator::setDeviceIndex(index);
  return {*type, index};
}

std::int64_t Reduce(const Placement& placement, std::int64_t value, const c10d::ReduceOp& op) {
  if (placement.world_size == 1) return value;
  Tensors tensors = {at::full({1}, value, at::device(placement.device).dtype(at::kLong))};
  c10d::AllreduceOptions options;
  options.reduceOp = op;
  placement.group->allreduce(tensors, options)->wait();
  return tensors.front().item<std::int64_t>();
}

Group JoinRanks(const RankJob& job, int world_size, c10::Device device, Duration timeout,
                const ModuleBenchOptions& how) {
  const auto patience = std::chrono::ceil<std::chrono::milliseconds>(timeout);
  const c10::intrusive_ptr<c10d::Store> store =
      c10::make_intrusive<c10d::FileStore>(job.StorePath().string(), world_size);
  store->setTimeout(patience);
  Group group = c10::make_intrusive<c10d::ProcessGroup>(store, job.rank, world_size);
  const c10::intrusive_ptr<c10d::Backend> backend =
      how.backend ? how.backend(store, job.rank, world_size)
                  : internal::MakeGlooBackend(store, job.rank, world_size, patience);
  if (backend) {
    const auto type = c10d::ProcessGroup::strToBackendType(backend->getBackendName());
    group->setDefaultBackend(type);
    group->setBackend(device.type(), type, backend);
  } else if (world_size > 1) {
    throw std::runtime_error(
        "gloo cannot be started with this libtorch: set ModuleBenchOptions::backend");
  }
  return group;
}

at::Tensor Loss(const c10::IValue& output) {
  Tensors tensors;
  std::vector<internal::Output> outputs;
  const auto collect = [&](const auto& self, const c10::IValue& value, bool named) -> void {
    if (value.isTensor() && value.toTensor().defined() && value.toTensor().requires_grad()) {
      outputs.push_back({named, tensors.emplace_back(value.toTensor()).dim() == 0});
    } else if (value.isTuple()) {
      const auto names = value.toTupleRef().type<c10::TupleType>()->names();
      for (std::size_t i = 0; const c10::IValue& item : value.toTupleRef().elements()) {
        self(self, item, &value == &output && names && (*names)[i++] == "loss");
      }
    } else if (value.isList()) {
      for (const c10::IValue& item : value.toListRef()) self(self, item, false);
    } else if (value.isGenericDict()) {
      for (const auto& item : value.toGenericDict()) {
        self(self, item.value(), &value == &output && item.key() == c10::IValue("loss"));
      }
    }
  };
  collect(collect, output, false);
  if (const auto own = internal::OwnLoss(outputs)) {
    return outputs[*own].scalar ? tensors[*own] : tensors[*own].mean();
  }
  at::Tensor loss = tensors.front().square().mean();
  for (std::size_t i = 1; i < tensors.size(); ++i) loss = loss + tensors[i].square().mean();
  return loss;
}

std::function<void()> MakeStep(const Subject& subject, bool training,
                               const ModuleBenchOptions& how) {
  if (!training) {
    at::GradMode::set_enabled(false);
    return [&subject] { subject.parts.forward(subject.inputs); };
  }
  Tensors parameters;
  for (const ModuleParts::Entry& entry : subject.parts.parameters) {
    if (entry.tensor.requires_grad()) parameters.push_back(entry.tensor);
  }
  if (parameters.empty()) throw std::runtime_error("the model has no parameter to train");
  std::shared_ptr<torch::optim::Optimizer> optimizer;
  if (how.optimizer == ModuleBenchOptions::Optimizer::kSgd) {
    optimizer = std::make_shared<torch::optim::SGD>(parameters, kLearningRate);
  } else {
    optimizer = std::make_shared<torch::optim::AdamW>(parameters, kLearningRate);
  }
  return [&subject, optimizer] {
    Loss(subject.parts.forward(subject.inputs)).backward();
    optimizer->step();
    optimizer->zero_grad();
  };
}

std::optional<std::int64_t> PeakDeviceBytes([[maybe_unused]] c10::Device device) {
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 9
  if (!device.is_cpu()) {
    return at::accelerator::getDeviceStats(device.index()).allocated_bytes.front().peak;
  }
#endif
  return std::nullopt;
}

template <typename Model>
void RunRank(const ModelFactory<Model>& factory, const RankJob& job, const BenchCase& bench_case,
             const BenchOptions& options, const ModuleBenchOptions& how, Group& group) {
  const int world_size = bench_case.world_size;
  const c10::Device device = ChooseDevice(options.device, job.rank, world_size);
  group = JoinRanks(job, world_size, device, options.timeout, how);
  const Placement placement{job.rank, world_size, device, bench_case.task == BenchTask::kTraining,
                            group};
  if (Reduce(placement, 1, c10d::ReduceOp::SUM) != world_size) {
    throw std::runtime_error("the ranks' backend got a test all-reduce wrong");
  }

  Run run({.name = internal::RunName(options, bench_case), .fence = false});
  if (const auto folder = internal::LogFolder(options, bench_case); job.timed && !folder.empty()) {
    const auto log = std::make_shared<RunLog>(folder);
    run.AddExporter(log, log->options());
  }
  std::optional<TorchScriptWatch> watch;
  if (bench_case.mode == BenchMode::kTorchScript) watch.emplace(run.compiles());

  Scope preparing = run.Time(Category::kPrepare);
  at::manual_seed(0);
  Subject subject = Open(factory(*bench_case.batch_size), bench_case, placement, run);
  if (how.sharding) how.sharding(subject.parts, placement);
  MoveTo(subject.parts, device);
  for (at::Tensor& input : subject.inputs) input = input.to(device);
  const internal::Workload workload{
      .setup = {*bench_case.batch_size, c10::DeviceTypeName(device.type(), /*lower_case=*/true),
                at::get_num_threads()},
      .step = MakeStep(subject, placement.training, how),
      .largest = [&](std::int64_t value) { return Reduce(placement, value, c10d::ReduceOp::MAX); },
      .device = device.is_cpu() ? nullptr : TorchDevice(),
      .peak_device_bytes = [device] { return PeakDeviceBytes(device); }};
  preparing.Close();

  job.WriteOutcome(internal::MeasureCase(run, workload, options, bench_case.task, job.timed));
  try {
    // No rank closes its connections while another still needs them.
    Reduce(placement, 0, c10d::ReduceOp::MAX);
  } catch (const std::exception&) {
    // Every outcome that matters is written, so this is ignored.
  }
}

BenchFailure Describe(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  std::string text = torch_error ? torch_error->what_without_backtrace() : error.what();
  text.erase(text.find_last_not_of(" \n") + 1);
  // TorchScript gives its traceback first, and the cause last.
  const bool traceback = text.find("Traceback of TorchScript") != std::string::npos;
  std::string line =
      traceback ? text.substr(text.rfind('\n') + 1) : text.substr(0, text.find('\n'));
  return {dynamic_cast<const UnusableModel*>(&error) ? BenchFailure::Cause::kModel
                                                     : BenchFailure::Cause::kCase,
          line, line == text ? "" : text};
}

std::atomic<int> next_benchmark{0};

template <typename Model>
BenchReport Benchmark(const ModelFactory<Model>& factory, const internal::ModelKind& kind,
                      BenchOptions& options, const ModuleBenchOptions& how) {
  const int benchmark = next_benchmark++;
  if (!factory) throw std::invalid_argument("the factory is empty");
  if (options.batch_sizes.empty()) options.batch_sizes = {kDefaultBatchSize};
  const std::vector<BenchCase> cases = internal::PlanCases(options, kind);
  const std::optional<RankJob> job = RankJob::FromEnvironment();
  if (!job) return internal::RunCases(cases, options, {internal::OwnCommand(), benchmark});
  if (job->benchmark != benchmark) return {.name = options.name};

  // It outlives a failure's report, so that other ranks fail later than the one at fault.
  Group group;
  int status = 0;
  try {
    RunRank(factory, *job, cases.at(job->case_index), options, how, group);
  } catch (const std::exception& error) {
    job->WriteOutcome(Describe(error));
    status = 1;
  }
  std::cout.flush();
  std::fflush(nullptr);
  // The rest of the program, its exit handlers included, belongs to the first process.
  std::_Exit(status);
}

}  // namespace

void MoveTo(ModuleParts& module, c10::Device device) {
  const at::NoGradGuard no_grad;
  for (const auto* entries : {&module.parameters, &module.buffers}) {
    for (const ModuleParts::Entry& entry : *entries) {
      const at::Tensor& tensor = entry.tensor;
      if (tensor.is_meta()) {
        const at::Tensor real = at::zeros(tensor.sizes(), tensor.options().device(device));
        if (entries == &module.parameters && real.is_floating_point()) real.normal_(0, 0.02);
        // This is what set_data() does, after a check that turns `meta` away.
        tensor.unsafeGetTensorImpl()->shallow_copy_from(real.getIntrusivePtr());
      } else if (tensor.device() != device) {
        tensor.set_data(tensor.to(device));
      }
    }
  }
}

void Replicate(ModuleParts& module, const Placement& placement) {
  if (placement.world_size == 1) return;
  MoveTo(module, placement.device);
  Tensors state;
  for (const auto* entries : {&module.parameters, &module.buffers}) {
    for (const ModuleParts::Entry& entry : *entries) state.push_back(entry.tensor.detach());
  }
  c10d::broadcast_coalesced(placement.group, state, c10d::kDefaultBucketBytesCap);
  const auto reducer =
      placement.training ? internal::MakeReducer(module, placement.group) : nullptr;
  if (!reducer) return;
  module.forward = [reducer, forward = std::move(module.forward)](const Tensors& inputs) {
    reducer->prepare_for_forward();
    reducer->rebuild_buckets();
    c10::IValue output = forward(inputs);
    reducer->prepare_for_backward({});
    return output;
  };
}

BenchReport BenchmarkModule(const ModelFactory<NativeModel>& factory, BenchOptions options,
                            const ModuleBenchOptions& how) {
  return Benchmark(factory, {"a torch::nn module", {BenchMode::kEager}}, options, how);
}

BenchReport BenchmarkModule(const ModelFactory<ScriptModel>& factory, BenchOptions options,
                            const ModuleBenchOptions& how) {
  return Benchmark(factory, {"a TorchScript module", {BenchMode::kEager, BenchMode::kTorchScript}},
                   options, how);
}

BenchReport BenchmarkModule(const ModelFactory<PackagedModel>& factory, BenchOptions options,
                            const ModuleBenchOptions& how) {
  return Benchmark(factory, {"an AOTInductor package", {BenchMode::kAoti}, /*trains=*/false},
                   options, how);
}

}  // namespace steptare
