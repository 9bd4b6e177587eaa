#include "toolkit/bench/job.h"

#include <cstdlib>
#include <locale>
#include <sstream>
#include <stdexcept>

#include "account/snapshot/wire.h"
#include "base/process/proc.h"
#include "base/process/replace_file.h"
#include "base/text/format.h"
#include "base/text/text.h"

namespace steptare {

static auto Parts(BenchFailure& of) { return std::tie(of.cause, of.message, of.details); }
static auto Parts(Recompile& of) {
  return std::tie(of.rank, of.step, of.duration, of.details.function, of.details.reason,
                  of.details.cache_hit);
}

}  // namespace steptare

namespace steptare::internal {

static auto Parts(RankResult& of) {
  return std::tie(of.setup.batch_size, of.setup.device, of.setup.threads, of.setup.warnings,
                  of.compile, of.settled, of.recompile_limit_reached, of.detectors, of.steps,
                  of.gross, of.recompiles, of.peak_memory.host_bytes, of.peak_memory.device_bytes);
}

constexpr const char* kVariable = "STEPTARE_BENCH_JOB";

std::optional<RankJob> RankJob::FromEnvironment() {
  const char* text = std::getenv(kVariable);
  if (text == nullptr) return std::nullopt;
  std::istringstream in(text);
  in.imbue(std::locale::classic());
  RankJob job;
  std::string folder;
  in >> job.benchmark >> job.case_index >> job.rank >> job.timed;
  if (!std::getline(in.ignore(), folder, '\0')) {
    throw std::invalid_argument(std::string(kVariable) + " is '" + Printable(text) +
                                "', but only a benchmark may set it, for its ranks: unset it");
  }
  job.folder = folder;
  return job;
}

Variables RankJob::ToEnvironment() const {
  return {
      {kVariable, Format("{} {} {} {:d} {}", benchmark, case_index, rank, timed, folder.string())}};
}

void RankJob::WriteOutcome(const RankOutcome& outcome) const {
  std::string bytes;
  Put(bytes, outcome.index());
  std::visit([&](const auto& value) { Put(bytes, value); }, outcome);
  ReplaceFile(OutcomePath(), [&](std::ostream& out) { out << bytes; });
}

std::optional<RankOutcome> RankJob::ReadOutcome() const {
  const std::string text = TextOfFile(OutcomePath(), /*max_bytes=*/std::string::npos);
  if (text.empty()) return std::nullopt;
  std::string_view bytes = text;
  bool failed = false;
  Take(bytes, failed);
  RankOutcome outcome = failed ? RankOutcome(BenchFailure{}) : RankResult{};
  std::visit([&](auto& value) { Take(bytes, value); }, outcome);
  return outcome;
}

std::string RunName(const BenchOptions& options, const BenchCase& bench_case) {
  return options.name + "-" + Name(bench_case);
}

std::filesystem::path LogFolder(const BenchOptions& options, const BenchCase& bench_case) {
  return options.log_dir.empty() ? options.log_dir : options.log_dir / Name(bench_case);
}

}  // namespace steptare::internal
