#include "toolkit/bench/job.h"

#include <cstdlib>
#include <fstream>
#include <locale>
#include <sstream>
#include <stdexcept>

#include "steptare/text.h"

namespace steptare::internal {
namespace {

constexpr const char* kVariable = "STEPTARE_BENCH_JOB";

}  // namespace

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
  return {{kVariable, std::to_string(benchmark) + " " + std::to_string(case_index) + " " +
                          std::to_string(rank) + (timed ? " 1 " : " 0 ") + folder.string()}};
}

std::filesystem::path RankJob::OutputPath() const {
  return folder / (std::to_string(rank) + ".txt");
}
std::filesystem::path RankJob::OutcomePath() const {
  return folder / (std::to_string(rank) + ".json");
}

void RankJob::WriteOutcome(const RankOutcome& outcome) const {
  const std::filesystem::path aside = OutcomePath() += ".part";
  std::ofstream out(aside);
  out << ToJson(outcome);
  out.close();
  if (!out) throw std::runtime_error("cannot write " + aside.string() + ": is the disk full?");
  std::filesystem::rename(aside, OutcomePath());
}

std::optional<RankOutcome> RankJob::ReadOutcome() const {
  const std::ifstream in(OutcomePath());
  if (!in) return std::nullopt;
  std::ostringstream text;
  text << in.rdbuf();
  return OutcomeFromJson(text.str());
}

std::string RunName(const BenchOptions& options, const BenchCase& bench_case) {
  return options.name + "-" + Name(bench_case);
}

std::filesystem::path LogFolder(const BenchOptions& options, const BenchCase& bench_case) {
  return options.log_dir.empty() ? options.log_dir : options.log_dir / Name(bench_case);
}

}  // namespace steptare::internal
