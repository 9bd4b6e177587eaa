// The steptare command: docs/command.md.
#include <CLI/CLI.hpp>
#include <cmath>
#include <iostream>
#include <string_view>

#include "cli/backfill.h"
#include "cli/compare.h"
#include "cli/hand_over.h"
#include "cli/output.h"
#include "cli/read_figures.h"
#include "cli/trace.h"
#include "metrics/page/report.h"
#include "metrics/snapshot/table.h"
#include "steptare/text.h"
#include "steptare/version.h"

namespace steptare::reports {
namespace {

enum Status { kFine = 0, kCheckFailed = 1, kBadInput = 2 };

void Say(const std::string& message) { std::cerr << "steptare: " << Printable(message) << '\n'; }

void Print(const std::string& text, const std::string& path = "-") {
  WriteOutput(path, [&](std::ostream& out) { out << text; });
}

struct Arguments {
  std::vector<std::string> paths;
  std::string run;
  std::optional<int> rank;
  bool json = false;
  std::optional<std::string> html;
  std::string output = "-";
  std::optional<double> every;
  // Of `compare`, for which `run` is the new one.
  std::string base;
  std::string next;
  std::string base_run;
  std::string prefix;
  std::string unit;
  std::optional<double> fail_below;

  Job Chosen() const { return ChooseJob({{paths.begin(), paths.end()}, run, rank}, Say); }
};

CLI::App* AddReader(CLI::App& app, const char* name, const char* help, Arguments& arguments) {
  CLI::App* command = app.add_subcommand(name, help);
  command->add_option("PATH", arguments.paths, "Run logs, or folders of them")
      ->required()
      ->type_name("");
  command->add_option("--run", arguments.run, "Which of several runs; by default the latest")
      ->type_name("NAME");
  command->add_option("--rank", arguments.rank, "One rank's own account instead of the job's")
      ->type_name("N");
  return command;
}

void AddCompare(CLI::App& app, Arguments& arguments) {
  CLI::App* command = app.add_subcommand("compare", "Compare the net rates of two runs");
  command->add_option("BASE", arguments.base, "A run log, or a folder")->required()->type_name("");
  command->add_option("NEW", arguments.next, "A run log, or a folder")->required()->type_name("");
  command
      ->add_option("--fail-below", arguments.fail_below,
                   "Exit with 1 if NEW's net rate over BASE's is below this, such as 0.95")
      ->type_name("RATIO");
  command->add_option("--prefix", arguments.prefix, "By default the one that trains")
      ->type_name("NAME");
  std::vector<std::string> units(kMeasures.size());
  std::ranges::transform(kMeasures, units.begin(), &Measure::name);
  command->add_option("--unit", arguments.unit, "By default the first that both runs have")
      ->check(CLI::IsMember(units))
      ->type_name("");
  command->add_option("--run", arguments.run, "Which of several runs; by default the latest")
      ->type_name("NAME");
  command->add_option("--base-run", arguments.base_run, "The same for BASE alone")
      ->type_name("NAME");
  command->add_flag("--json", arguments.json, "Print JSON instead of the table");
}

void CheckRange(const char* option, std::optional<double> value, double most, const char* example) {
  if (!value || (*value > 0 && *value <= most)) return;
  throw std::invalid_argument(std::string(option) + " is " + Shortest(*value) +
                              ", but must be above 0 and at most " + Shortest(most) + ", such as " +
                              example);
}

Status RunReport(const Arguments& arguments) {
  if (arguments.json && arguments.html == "-") {
    throw std::invalid_argument("--json takes standard output: give --html a file");
  }
  const JobFigures job = ReadFigures(arguments.Chosen(), Say);
  if (arguments.html) Print(HtmlReport(job), *arguments.html);
  if (arguments.html != "-") Print(arguments.json ? JsonReport(job) : TextReport(job));
  return kFine;
}

Status RunCompare(const Arguments& arguments) {
  CheckRange("--fail-below", arguments.fail_below, 1e6, "0.95");
  const std::string& base_run = arguments.base_run.empty() ? arguments.run : arguments.base_run;
  const JobFigures base = ReadFigures(ChooseJob({{arguments.base}, base_run}, Say), Say);
  const JobFigures next = ReadFigures(ChooseJob({{arguments.next}, arguments.run}, Say), Say);
  for (const auto& [job, path] : {std::pair(&base, arguments.base), {&next, arguments.next}}) {
    const auto lacks_ranks = [](const AttemptFigures& attempt) {
      return attempt.world != nullptr && attempt.world->Count(RankState::kMissing) > 0;
    };
    if (std::ranges::any_of(job->attempts, lacks_ranks)) {
      Say(path + ": the logs of some ranks are missing, so its rate is too low");
    }
    if (!job->total.finished) Say(path + ": the run has not finished");
    for (const std::string& doubt : Doubts(job->total)) Say(path + ": " += doubt);
  }
  const Comparison comparison = Compare(base, next, arguments.prefix, arguments.unit);
  Print(arguments.json ? ComparisonJson(comparison) : ComparisonText(comparison));
  // Equal rates may differ in their last digit.
  if (!arguments.fail_below || comparison.ratio >= *arguments.fail_below * (1 - 1e-9)) return kFine;
  const bool unsure = comparison.interval && comparison.interval->high >= *arguments.fail_below;
  Say("the ratio " + Rounded(comparison.ratio) + " is below " + Shortest(*arguments.fail_below) +
      (unsure ? ", though within the noise: longer runs would tell" : ""));
  return kCheckFailed;
}

Status RunTrace(const Arguments& arguments) {
  const Job job = arguments.Chosen();
  WriteOutput(arguments.output, [&](std::ostream& out) { WriteTrace(job, Say, out); });
  return kFine;
}

Status RunBackfill(const Arguments& arguments) {
  CheckRange("--every", arguments.every, 86400, "15");
  BackfillOptions options;
  if (arguments.every) options.every = Duration(std::llround(*arguments.every * 1e9));
  const Job job = arguments.Chosen();
  WriteOutput(arguments.output, [&](std::ostream& out) { WriteBackfill(job, options, Say, out); });
  return kFine;
}

Status Main(int argc, char** argv) {
  const std::string_view first = argc > 1 ? argv[1] : "";
  if (first == "bench" || first == "run") HandOverToPython({argv + 1, argv + argc});

  Arguments arguments;
  CLI::App app("Tells how fast training really ran, from the logs of a run.", "steptare");
  app.set_version_flag("--version", "steptare " + std::string(kVersion));
  app.footer("Exit status: 0 fine, 1 a check failed, 2 bad input.");
  app.require_subcommand(0, 1);
  CLI::App* report = AddReader(app, "report", "Show a run's times, rates and findings", arguments);
  report->add_flag("--json", arguments.json, "Print the summary keys instead of the table");
  report->add_option("--html", arguments.html, "Also write a page with charts")->type_name("FILE");
  AddCompare(app, arguments);
  CLI::App* trace = AddReader(app, "trace", "Write a Chrome trace, for Perfetto", arguments);
  CLI::App* backfill = AddReader(app, "backfill", "Write OpenMetrics, for promtool", arguments);
  backfill->add_option("--every", arguments.every, "Between samples; by default 15 or less")
      ->type_name("SECONDS");
  for (CLI::App* command : {trace, backfill}) {
    command->add_option("-o,--output", arguments.output, "By default standard output")
        ->type_name("FILE");
  }
  app.add_subcommand("bench", "Time a model's training steps (needs Python with torch)");
  app.add_subcommand("run", "Run a Python training script under Steptare");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return static_cast<Status>(app.exit(error));
    throw std::invalid_argument(std::string(error.what()) + "; see --help");
  }
  if (report->parsed()) return RunReport(arguments);
  if (app.got_subcommand("compare")) return RunCompare(arguments);
  if (trace->parsed()) return RunTrace(arguments);
  if (backfill->parsed()) return RunBackfill(arguments);
  std::cerr << app.help();
  return kBadInput;
}

}  // namespace
}  // namespace steptare::reports

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  try {
    return steptare::reports::Main(argc, argv);
  } catch (const std::exception& error) {
    steptare::reports::Say(error.what());
    return steptare::reports::kBadInput;
  }
}
