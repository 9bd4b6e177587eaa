#include "toolkit/service/command_runs.h"

#include <algorithm>
#include <thread>

#include "base/text/format.h"
#include "steptare/logging.h"

namespace steptare::internal {
namespace {

constexpr std::chrono::seconds kLongestStartUp{60};
constexpr std::chrono::minutes kEarliestOtherHost{10};

}  // namespace

CommandRuns::CommandRuns(const std::filesystem::path& folder, std::string mark)
    : mark_(std::move(mark)),
      listing_(folder, [this](std::string_view name) { return Fits(name); }),
      runs_(Folders({folder}, [this](auto&, auto&) { return listing_.Now(); }), {},
            [this](const LoggedRun& run) {
              return std::ranges::any_of(run.Logs(), [&](auto& log) { return IsOurs(log.path); });
            }),
      routes_(ServiceRoutes(runs_, /*alone_opens=*/true)) {}

bool CommandRuns::Fits(std::string_view name) const {
  if (name.find(mark_) != name.npos) return true;
  const std::string lead(name.substr(0, name.find('.') + 1));
  return joined_.contains(lead) &&
         name >= lead + FormatTime(start_ - kEarliestOtherHost, "%Y%m%dT%H%M%S");
}

void CommandRuns::Update(bool afresh) {
  runs_.Update(afresh);
  const std::size_t before = joined_.size();
  for (const auto& run : runs_.Overviews()) {
    if (run->ranks > 1) joined_.insert(FileLead(run->name));
  }
  if (joined_.size() == before) return;
  listing_.Now(/*afresh=*/true);
  runs_.Update(/*afresh=*/true);
}

void CommandRuns::Follow(const SnapshotSource& source, const Snapshot& own) {
  if (own.finished || own.compiling || own.prefixes.size() > 1 || HasWork(WholeJob(own))) return;
  const std::scoped_lock lock(mutex_);
  if (!listing_.Now().empty()) Update(/*afresh=*/runs_.All().empty());
  if (!runs_.All().empty()) {
    source.SetGauge(kSupersededGauge, kSeemsALauncher);
    routes_of_idle_runs = &routes_;
  } else if (own.wall >= kLongestStartUp && own.identity.rank == 0 &&
             !std::exchange(has_warned_, true)) {
    Log(LogLevel::kWarning,
        Format("no training has been seen in {}, and Steptare keeps looking. If training has "
               "begun, it runs where Steptare cannot see it: on another host, in a container, or "
               "without the environment variables that `steptare run` sets",
               ShortTime(kLongestStartUp)));
  }
}

std::vector<Job> CommandRuns::Last(Duration wait) {
  const auto deadline = std::chrono::system_clock::now() + wait;
  const std::scoped_lock lock(mutex_);
  const std::vector<std::string>& files = listing_.Now(/*afresh=*/true);
  has_runs_ = !files.empty();
  const auto leads = [&](const std::string& path) {
    return IsOurs(path) && path.find("Z.rank0.") != path.npos;
  };
  if (std::ranges::none_of(files, leads)) return {};
  for (Update(/*afresh=*/true); std::chrono::system_clock::now() < deadline &&
                                std::ranges::any_of(runs_.Overviews(), &Overview::IsLive);
       Update(/*afresh=*/true))
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  has_runs_ = !runs_.All().empty();
  std::vector<Job> jobs;
  for (const auto& run : runs_.All()) {
    try {
      if (std::ranges::any_of(run->Paths(), leads)) jobs.push_back(run->Figures());
    } catch (const BadLog& error) {
      Log(LogLevel::kWarning, error.what());
    }
  }
  std::ranges::stable_sort(jobs, {}, [](const Job& job) { return job.attempts.front().start; });
  return jobs;
}

}  // namespace steptare::internal
