// The steptare command: docs/command.md.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <iostream>
#include <string_view>

#include "base/process/settings.h"
#include "base/text/format.h"
#include "base/text/text.h"
#include "cli/backfill.h"
#include "cli/choose_run.h"
#include "cli/hand_over.h"
#include "cli/output.h"
#include "cli/service/serve.h"
#include "cli/service/top.h"
#include "cli/trace.h"
#include "job/endings.h"
#include "steptare/version.h"
#include "toolkit/service/follower.h"
#include "views/compare_text.h"
#include "views/lines_text.h"
#include "views/page/page.h"
#include "views/report.h"
#include "views/table.h"

namespace steptare::internal {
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
  std::optional<std::string> folded;
  std::string output = "-";
  std::optional<double> every;
  double from = 0;
  std::optional<double> to;
  double max_size = 100;
  ServeOptions serve;
  bool once = false;
  // Of `compare`, for which `run` is the new one.
  std::string base;
  std::string next;
  std::vector<std::string> more_base;
  std::vector<std::string> more_next;
  bool all = false;
  bool latest = false;
  std::string base_run;
  std::string prefix;
  std::string unit;
  std::optional<double> fail_below;

  LoggedRun Chosen() const { return ChooseRun({{paths.begin(), paths.end()}, run, rank}, Say); }
};

// The help shows `kind` after the option's name.
template <typename Value>
CLI::Option* Option(CLI::App* command, const char* name, const char* kind, Value& value,
                    const std::string& help) {
  return command->add_option(name, value, help)->type_name(kind);
}

constexpr const char* kRunHelp = "The run to read, by name or id. By default, the latest";

CLI::App* AddReader(CLI::App& app, const char* name, const char* help, Arguments& arguments) {
  CLI::App* command = app.add_subcommand(name, help);
  Option(command, "PATH", "", arguments.paths,
         "Log files or folders. By default, the logs that steptare run keeps");
  Option(command, "--run", "NAME", arguments.run, kRunHelp);
  Option(command, "--rank", "N", arguments.rank, "Show this rank alone instead of the whole job");
  return command;
}

CLI::App* AddCompare(CLI::App& app, Arguments& arguments) {
  CLI::App* command = app.add_subcommand("compare", "Say whether a change made training faster");
  Option(command, "BASE", "", arguments.base, "The log or folder from before the change")
      ->required();
  Option(command, "NEW", "", arguments.next, "The log or folder from after it")->required();
  Option(command, "--fail-below", "RATIO", arguments.fail_below,
         "Exit with 1 if NEW runs at less than this share of BASE's rate, such as 0.95");
  Option(command, "--prefix", "NAME", arguments.prefix,
         "The phase to compare, such as eval. By default, training");
  Option(command, "--unit", "NAME", arguments.unit,
         "What to count, such as samples. By default, tokens if both runs have them");
  Option(command, "--base", "PATH", arguments.more_base, "More runs for BASE");
  Option(command, "--new", "PATH", arguments.more_next, "More runs for NEW");
  CLI::Option* all = command->add_flag("--all", arguments.all,
                                       "Take every run, not only the latest and its repeats");
  command->add_flag("--latest", arguments.latest, "Take only the latest run of each side")
      ->excludes(all);
  Option(command, "--run", "NAME", arguments.run, kRunHelp);
  Option(command, "--base-run", "NAME", arguments.base_run, "As --run, but only for BASE");
  command->add_flag("--json", arguments.json, "Print JSON instead of the table");
  return command;
}

void CheckRange(const char* option, std::optional<double> value, double most, const char* example) {
  if (!value || (*value > 0 && *value <= most)) return;
  throw std::invalid_argument(Format("{} is {}, but must be above 0 and at most {}, such as {}",
                                     option, Shortest(*value), Shortest(most), example));
}

void RunReport(const Arguments& arguments) {
  if (arguments.json && arguments.html == "-")
    throw std::invalid_argument("--json already uses standard output: give --html a file");
  const Job job = ReadJob(arguments.Chosen(), Say);
  if (arguments.html) Print(RunPage(job), *arguments.html);
  if (arguments.html != "-") Print(arguments.json ? JsonReport(job) : TextReport(job));
}

void RunLines(const Arguments& arguments) {
  if (arguments.json && arguments.folded == "-")
    throw std::invalid_argument("--json already uses standard output: give -o a file");
  const Snapshot job = ReadJob(arguments.Chosen(), Say).total;
  const std::string text = LinesText(job, 30, /*start_up=*/true);
  if (text.empty()) {
    Say(std::ranges::all_of(job.prefixes, &std::string::empty, &PrefixTotals::stacks)
            ? "no lines of code were sampled: that needs a Python job whose `watch` has \"lines\""
            : "too few stack samples to rank the lines of code: let the job run for some seconds");
  }
  if (arguments.folded) Print(FoldedStacks(job), *arguments.folded);
  if (arguments.folded != "-") Print(arguments.json ? LinesJson(job) + "\n" : text);
}

// The latest run of one side, and its repeats.
std::vector<Job> ReadSide(const Arguments& arguments, const std::string& path,
                          const std::vector<std::string>& more, const std::string& run) {
  Choice choice{{more.begin(), more.end()}, run};
  choice.paths.emplace_back(path);
  const std::vector<LoggedRun> jobs = ChooseRuns(choice, !arguments.latest, Say);
  const bool all = arguments.all || !more.empty();
  std::vector<Job> side = {ReadJob(jobs.back(), Say)};
  for (std::size_t i = jobs.size() - 1; i-- > 0;) {
    if (!all && jobs[i].name() != jobs.back().name()) continue;
    try {
      Job job = ReadJob(jobs[i], Say);
      if (all ||
          (job.total.outcome == Outcome::kFinished && AreRepeats(job.total, side.front().total)))
        side.push_back(std::move(job));
    } catch (const BadLog& error) {
      Say(std::string(error.what()) + "; its run is left out");
    }
  }
  std::ranges::reverse(side);
  if (side.size() < jobs.size()) {
    Say(
        Format("{}: found {} runs, and took the latest, '{}', with {} of its name, code and "
               "set-up: --all takes every run, and --run one name",
               path, jobs.size(), jobs.back().name(), Count(std::ssize(side) - 1, "repeat")));
  }
  for (Job& job : side) {
    job = Folded(std::move(job));
    const auto lacks_ranks = [](const AttemptFigures& attempt) {
      return attempt.world != nullptr && attempt.world->Count(RankState::kMissing) > 0;
    };
    if (std::ranges::any_of(job.attempts, lacks_ranks)) {
      Say(path + ": the logs of some ranks are missing, so its rate is too low");
    }
    const Snapshot& total = job.total;
    if (total.outcome != Outcome::kFinished)
      Say(path +
          ": the run has not finished: " + OutcomeText(total.outcome, total.cause, total.message));
    for (const std::string& doubt : Doubts(total)) Say(path + ": " += doubt);
  }
  return side;
}

Status RunCompare(const Arguments& arguments) {
  CheckRange("--fail-below", arguments.fail_below, 1e6, "0.95");
  const std::string& base_run = arguments.base_run.empty() ? arguments.run : arguments.base_run;
  const std::vector<Job> base = ReadSide(arguments, arguments.base, arguments.more_base, base_run);
  const std::vector<Job> next =
      ReadSide(arguments, arguments.next, arguments.more_next, arguments.run);
  const Comparison comparison = Compare(base, next, arguments.prefix, arguments.unit);
  Print(arguments.json ? ComparisonJson(comparison) : ComparisonText(comparison));
  // Equal rates may differ in their last digit.
  if (!arguments.fail_below || comparison.ratio >= *arguments.fail_below * (1 - 1e-9)) return kFine;
  const bool unsure = comparison.interval && comparison.interval->high >= *arguments.fail_below;
  Say(Format("the ratio {} is below {}{}", Rounded(comparison.ratio),
             Shortest(*arguments.fail_below),
             unsure ? ", though within the noise: more or longer runs would tell" : ""));
  return kCheckFailed;
}

// On a terminal one line that changes, and elsewhere a line every ten seconds.
void ShowProgress(double share) {
  static const bool kOnTerminal = isatty(STDERR_FILENO) != 0;
  static auto due = std::chrono::steady_clock::now() + std::chrono::seconds(kOnTerminal ? 1 : 3);
  if (std::chrono::steady_clock::now() < due) return;
  due = std::chrono::steady_clock::now() + std::chrono::milliseconds(kOnTerminal ? 200 : 10000);
  std::cerr << "steptare: " << Fixed(100 * std::min(share, 1.0), 0)
            << (kOnTerminal ? " % read\r" : " % read\n");
}

Excerpt ExcerptOf(const Arguments& arguments, const LoggedRun& job) {
  CheckRange("--max-size", arguments.max_size, 1e9, "100");
  CheckRange("--to", arguments.to, 1e9, "2h");
  const auto time = [](double seconds) { return Duration(std::llround(seconds * 1e9)); };
  if (!(arguments.from >= 0 && arguments.from <= Seconds(job.Wall()) &&
        arguments.from < arguments.to.value_or(1e10))) {
    throw std::invalid_argument(
        Format("--from is {} s, but must be before --to, and within the run's {} of wall time",
               Shortest(arguments.from), ShortTime(job.Wall())));
  }
  return {time(arguments.from), arguments.to ? time(*arguments.to) : Duration::max(),
          arguments.max_size * 1e6, ShowProgress};
}

void RunTrace(const Arguments& arguments) {
  const LoggedRun job = arguments.Chosen();
  const Excerpt excerpt = ExcerptOf(arguments, job);
  WriteOutput(arguments.output, [&](std::ostream& out) { WriteTrace(job, excerpt, Say, out); });
}

void RunBackfill(const Arguments& arguments) {
  CheckRange("--every", arguments.every, 86400, "15");
  BackfillOptions options;
  if (arguments.every) options.every = Duration(std::llround(*arguments.every * 1e9));
  const LoggedRun job = arguments.Chosen();
  options.excerpt = ExcerptOf(arguments, job);
  WriteOutput(arguments.output, [&](std::ostream& out) { WriteBackfill(job, options, Say, out); });
}

std::string KeptRuns() {
  std::string folder = DefaultLogFolder();
  std::error_code error;
  if (std::filesystem::is_empty(folder, error) || error) {
    throw std::invalid_argument(
        "no run has been kept in " + folder +
        " yet: start one with `steptare run`, or give the path of its logs");
  }
  return folder;
}

Status Main(int argc, char** argv) {
  const std::string_view first = argc > 1 ? argv[1] : "";
  if (first == "bench" || first == "run") HandOverToPython({argv + 1, argv + argc});

  Arguments arguments;
  CLI::App app(
      "Tells how fast your training really runs, and why it is not faster.\nStart with: steptare "
      "run python train.py",
      "steptare");
  app.set_version_flag("--version", "steptare " + std::string(kVersion));
  app.footer("The exit status is 0 if all is well, 1 if a check failed, and 2 for bad input.");
  app.require_subcommand(0, 1);
  app.add_subcommand("run", "Run a script or any command, and measure its training");
  CLI::App* report =
      AddReader(app, "report", "Show where a run's time went, and its rates", arguments);
  report->add_flag("--json", arguments.json, "Print the figures as JSON instead of the table");
  Option(report, "--html", "FILE", arguments.html, "Also write a page with charts");
  CLI::App* explain = AddReader(app, "explain", "Say why a run is slow, hung or dead", arguments);
  explain->add_flag("--json", arguments.json, "Print JSON");
  CLI::App* lines = AddReader(app, "lines", "Show the costliest lines of code", arguments);
  lines->add_flag("--json", arguments.json, "Print JSON");
  Option(lines, "-o,--output", "FILE", arguments.folded,
         "Also write folded stacks, for flame graph tools");
  CLI::App* compare = AddCompare(app, arguments);
  CLI::App* serve =
      app.add_subcommand("serve", "Serve a page and metrics of all runs in some folders");
  Option(serve, "DIR", "", arguments.paths,
         "Folders of logs. By default, the one that steptare run keeps");
  Option(serve, "--listen", "ADDR", arguments.serve.listen,
         "The address to serve on. By default, " + arguments.serve.listen);
  Option(serve, "--webhook", "URL", arguments.serve.webhook,
         "Post a message here when a run hangs, fails or finishes");
  CLI::App* top = app.add_subcommand("top", "Watch runs in a terminal");
  Option(top, "DIR|URL", "", arguments.paths,
         "Folders of logs, or the address of a job or of steptare serve");
  top->add_flag("--once", arguments.once, "Print plain text once");
  CLI::App* trace =
      AddReader(app, "trace", "Write a run's timeline, to open in Perfetto", arguments);
  CLI::App* backfill = AddReader(
      app, "backfill", "Write a finished run's metrics, to load into Prometheus", arguments);
  Option(backfill, "--every", "SECONDS", arguments.every,
         "The time between two samples. By default, 15 or less, unless --max-size needs more");
  const CLI::AsNumberWithUnit units(
      std::map<std::string, double>{{"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}});
  for (CLI::App* command : {trace, backfill}) {
    Option(command, "-o,--output", "FILE", arguments.output,
           "The file to write. By default, standard output");
    const auto add_time = [&](const char* name, auto& value, const char* help) {
      command->add_option(name, value, help)->transform(units)->option_text("TIME");
    };
    add_time("--from", arguments.from, "Start this far into the run, such as 90, 15min or 2h");
    add_time("--to", arguments.to, "Stop this far into the run");
    Option(command, "--max-size", "MB", arguments.max_size,
           "Leave out detail to stay near this size. By default, 100");
  }
  app.add_subcommand("bench", "Time a model with and without compiling (needs torch)");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return static_cast<Status>(app.exit(error));
    throw std::invalid_argument(std::string(error.what()) + "; see --help");
  }
  if (app.get_subcommands().empty() || app.got_subcommand("run") || app.got_subcommand("bench")) {
    std::cerr << app.help();
    return kBadInput;
  }
  if (compare->parsed()) return RunCompare(arguments);
  if (arguments.paths.empty())
    arguments.paths = {serve->parsed() ? DefaultLogFolder() : KeptRuns()};
  if (report->parsed()) RunReport(arguments);
  if (explain->parsed()) Print(Explanation(ReadJob(arguments.Chosen(), Say), arguments.json));
  if (lines->parsed()) RunLines(arguments);
  if (serve->parsed()) Serve(arguments.paths, arguments.serve, Say);
  if (top->parsed()) Top(arguments.paths, arguments.once);
  if (trace->parsed()) RunTrace(arguments);
  if (backfill->parsed()) RunBackfill(arguments);
  return kFine;
}

}  // namespace
}  // namespace steptare::internal

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  try {
    return steptare::internal::Main(argc, argv);
  } catch (const std::exception& error) {
    steptare::internal::Say(error.what());
    return steptare::internal::kBadInput;
  }
}
