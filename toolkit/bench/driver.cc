#include "toolkit/bench/driver.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <iterator>
#include <set>
#include <stdexcept>
#include <system_error>
#include <thread>

#include "base/text/format.h"
#include "base/text/text.h"
#include "toolkit/bench/case_progress.h"
#include "toolkit/bench/figures.h"
#include "toolkit/bench/job.h"

namespace steptare::internal {
namespace {

namespace fs = std::filesystem;

constexpr auto kPollInterval = std::chrono::milliseconds(20);
constexpr std::streamoff kOutputBytesKept = 4000;

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string name = fs::absolute(fs::temp_directory_path() / "steptare-bench-XXXXXX").string();
    if (mkdtemp(name.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), "cannot create " + name);
    }
    path_ = name;
  }
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  fs::path Make(const std::string& name) const {
    fs::create_directory(path_ / name);
    return path_ / name;
  }

 private:
  fs::path path_;
};

int Cores() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
  return static_cast<int>(std::thread::hardware_concurrency());
}

Variables RankVariables(const RankJob& job, int world_size, const BenchOptions& options,
                        const fs::path& cache) {
  Variables variables = job.ToEnvironment();
  variables["RANK"] = variables["LOCAL_RANK"] = std::to_string(job.rank);
  variables["WORLD_SIZE"] = variables["LOCAL_WORLD_SIZE"] = std::to_string(world_size);
  variables["GLOO_SOCKET_IFNAME"] = variables["NCCL_SOCKET_IFNAME"] = "lo";
  if (options.threads || (world_size > 1 && std::getenv("OMP_NUM_THREADS") == nullptr)) {
    variables["OMP_NUM_THREADS"] = variables["MKL_NUM_THREADS"] =
        std::to_string(options.threads.value_or(std::max(Cores() / world_size, 1)));
  }
  // Inductor keeps its precompiled headers under TMPDIR, whatever its cache folder is.
  variables["TMPDIR"] = variables["PYTORCH_KERNEL_CACHE_PATH"] = cache.string();
  variables["TORCHINDUCTOR_CACHE_DIR"] = (cache / "inductor").string();
  variables["TRITON_CACHE_DIR"] = (cache / "triton").string();
  variables["CUDA_CACHE_PATH"] = (cache / "cuda").string();
  for (const std::string kind : {"FX_GRAPH", "AUTOGRAD", "AUTOTUNE", "BUNDLED_AUTOTUNE"}) {
    variables["TORCHINDUCTOR_" + kind + "_REMOTE_CACHE"] = "0";
  }
  // Without this a package reads past the end of an input of the wrong shape.
  variables["AOTI_RUNTIME_CHECK_INPUTS"] = "1";
  // A rank must not pose as the training job that these are set for.
  for (const std::string name : {"SERVE", "LOG_DIR", "PUSH", "TEXTFILE", "MERGE_RANKS"}) {
    variables["STEPTARE_" + name] = std::nullopt;
  }
  return variables;
}

std::string OutputTail(const RankJob& job) {
  std::ifstream in(job.OutputPath(), std::ios::ate);
  in.seekg(std::max<std::streamoff>(in.tellg() - kOutputBytesKept, 0));
  return {std::istreambuf_iterator<char>(in), {}};
}

// When one rank fails, the others soon fail for having lost it: the first to say so is the cause.
BenchFailure FirstFailure(const std::vector<RankJob>& jobs) {
  std::map<fs::file_time_type, BenchFailure> failures;
  for (const RankJob& job : jobs) {
    std::optional<RankOutcome> outcome = job.ReadOutcome();
    if (auto* failure = outcome ? std::get_if<BenchFailure>(&*outcome) : nullptr) {
      if (jobs.size() > 1 && failure->cause == BenchFailure::Cause::kCase) {
        failure->message = Format("rank {}: {}", job.rank, failure->message);
      }
      failures.emplace(fs::last_write_time(job.OutcomePath()), *failure);
    }
  }
  return failures.begin()->second;
}

struct CaseRunner {
  BenchResult Run() {
    const bool compiles = bench_case.mode != BenchMode::kEager;
    std::vector<RankResult> cold;
    std::vector<RankResult> warm;
    std::optional<BenchFailure> failure =
        RunRanks(compiles ? "cold compile" : "timing", /*timed=*/!compiles, cold);
    if (compiles && !failure) failure = RunRanks("warm compile and timing", /*timed=*/true, warm);
    if (failure) return {.bench_case = bench_case, .failure = failure};
    BenchResult result = Combine(bench_case, cold, warm);
    result.log_dir = LogFolder(options, bench_case);
    return result;
  }

  std::optional<BenchFailure> RunRanks(const std::string& stage, bool timed,
                                       std::vector<RankResult>& results) {
    progress.Begin(Name(bench_case) + ": " + stage);
    const fs::path folder = scratch.Make(timed ? "timed" : "cold");
    const fs::path cache = scratch.Make("cache");
    std::vector<RankJob> jobs;
    std::deque<ChildProcess> ranks;
    for (int rank = 0; rank < bench_case.world_size; ++rank) {
      const RankJob& job = jobs.emplace_back(RankJob{launch.benchmark, index, rank, timed, folder});
      ranks.emplace_back(launch.command, RankVariables(job, bench_case.world_size, options, cache),
                         job.OutputPath());
    }
    const auto start = std::chrono::steady_clock::now();
    results.resize(jobs.size());
    for (std::set<int> ended; ended.size() < jobs.size();) {
      std::this_thread::sleep_for(kPollInterval);
      launch.check_interrupt();
      const Duration elapsed = std::chrono::steady_clock::now() - start;
      progress.Tick(elapsed);
      bool failed = false;
      for (const RankJob& job : jobs) {
        const std::optional<std::string> ending = ranks[job.rank].Ending();
        if (!ending || !ended.insert(job.rank).second) continue;
        std::optional<RankOutcome> outcome = job.ReadOutcome();
        if (!outcome) {
          return BenchFailure{.message = Format("rank {} {}", job.rank, *ending),
                              .details = OutputTail(job)};
        }
        if (auto* result = std::get_if<RankResult>(&*outcome)) {
          results[job.rank] = std::move(*result);
        } else {
          failed = true;
        }
      }
      if (failed) return FirstFailure(jobs);
      if (elapsed > options.timeout) {
        return BenchFailure{.message = Format("the {} took longer than the timeout of {} s", stage,
                                              Rounded(Seconds(options.timeout))),
                            .details = OutputTail(jobs.front())};
      }
    }
    return std::nullopt;
  }

  const BenchCase& bench_case;
  const std::size_t index;
  const BenchOptions& options;
  const Launch& launch;
  CaseProgress& progress;
  const ScratchFolder scratch;
};

void MakeLogDir(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) {
    throw std::invalid_argument("cannot write run logs to '" + folder.string() +
                                "': " + error.message());
  }
}

}  // namespace

Command OwnCommand() {
  Command command{.program = "/proc/self/exe"};
  std::ifstream in("/proc/self/cmdline");
  for (std::string word; std::getline(in, word, '\0');) command.arguments.push_back(word);
  return command;
}

BenchReport RunCases(const std::vector<BenchCase>& cases, const BenchOptions& options,
                     const Launch& launch) {
  if (!options.log_dir.empty()) MakeLogDir(options.log_dir);
  BenchReport report{.name = options.name};
  for (std::size_t i = 0; i < cases.size(); ++i) {
    CaseProgress progress(options.progress, i + 1, cases.size());
    const BenchResult& result =
        report.results.emplace_back(CaseRunner{cases[i], i, options, launch, progress}.Run());
    progress.End(result);
    if (i == 0 && result.failure && result.failure->cause == BenchFailure::Cause::kModel) {
      throw std::invalid_argument(result.failure->message);
    }
  }
  AddPaybacks(report.results);
  return report;
}

}  // namespace steptare::internal
