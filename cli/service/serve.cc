#include "cli/service/serve.h"

#include <csignal>
#include <future>

#include "base/process/environment.h"
#include "base/process/settings.h"
#include "base/text/format.h"
#include "cli/service/webhook.h"
#include "metrics/metrics_text.h"
#include "metrics/server/routes.h"
#include "metrics/server/web_server.h"
#include "toolkit/service/runs.h"
#include "views/listing.h"
#include "views/page/page.h"

namespace steptare::internal {
namespace {

// A family stands once, with the series of all runs.
std::string AllMetrics(const Runs& runs) {
  static const std::vector<MetricFamily> kFamilies = MetricFamilies({});
  const auto all = runs.All();
  std::atomic<std::size_t> next{0};
  const auto gather = [&] {
    std::vector<std::string> series(kFamilies.size());
    for (std::size_t i = 0; (i = next++) < all.size();) {
      for (const Snapshot& reading : all[i]->Readings()) {
        const std::vector<MetricFamily> own = MetricFamilies(reading);
        for (std::size_t f = 0; f < own.size(); ++f) AppendSeries(series[f], own[f]);
      }
    }
    return series;
  };
  auto helper = std::async(gather);
  const std::vector<std::string> first = gather();
  const std::vector<std::string> second = helper.get();
  std::string text;
  for (std::size_t f = 0; f < first.size(); ++f) {
    if (!first[f].empty() || !second[f].empty())
      text.append(Heading(kFamilies[f])).append(first[f]).append(second[f]);
  }
  return text;
}

std::vector<const Overview*> Pointers(const std::vector<std::shared_ptr<const Overview>>& runs) {
  std::vector<const Overview*> pointers(runs.size());
  std::ranges::transform(runs, pointers.begin(), [](auto& run) { return run.get(); });
  return pointers;
}

std::string RunsJson(const Runs& runs) {
  const auto overviews = runs.Overviews();
  std::vector<const Overview*> sorted = Pointers(overviews);
  SortRuns(sorted, "");
  std::string json = "[";
  for (const Overview* run : sorted) AppendJson(json += json.size() > 1 ? ",\n" : "", *run);
  return json + "]\n";
}

WebReply ServicePage(const Runs& runs, const WebRequest& request, const std::string& nonce) {
  const auto [first, end] = request.query.equal_range("run");
  if (first == end) {
    const auto overviews = runs.Overviews();
    return {.body = ListPage(Pointers(overviews),
                             {nonce, request.Value("q"), request.Value("sort"),
                              ParseNumber<std::size_t>(request.Value("page")).value_or(0)})};
  }
  if (std::distance(first, end) > 2)
    return {.status = 400,
            .body = MessagePage("Too many runs", "Choose two to lay over each other.", "")};
  std::vector<Job> chosen;
  for (auto each = first; each != end; ++each) {
    const std::string& id = each->second;
    const auto run = runs.Find(id);
    if (run == nullptr)
      return {
          .status = 404,
          .body = MessagePage(
              id,
              "This run is gone: the folders hold no log of it, or of only one run of that name.",
              nonce)};
    try {
      chosen.push_back(run->Figures());
    } catch (const BadLog& error) {
      return {.body = MessagePage(id, std::string("Its log is damaged: ") + error.what(), nonce)};
    }
  }
  if (chosen.size() == 2) return {.body = OverlayPage(chosen[0], chosen[1], nonce)};
  return {.body = RunPage(chosen[0], {nonce, RangeOf(request), /*is_listed=*/true})};
}

}  // namespace

std::vector<std::filesystem::path> FoldersOf(const std::vector<std::string>& names) {
  std::vector<std::filesystem::path> folders;
  for (const std::string& name : names) {
    const std::string path =
        name.starts_with('~') ? PlaceSetting(name, "", /*is_path=*/true) : name;
    std::error_code error;
    if (IsRemote(path))
      throw std::invalid_argument(name + " is a remote address: give a local or mounted folder");
    if (std::filesystem::exists(path, error) && !std::filesystem::is_directory(path, error))
      throw std::invalid_argument(name + " is no folder: give the one that the logs are in");
    folders.emplace_back(path);
  }
  return folders;
}

void Serve(const ServeOptions& options, const Warn& say) {
  const std::vector<std::filesystem::path> folders = FoldersOf(options.folders);
  const ListenAddress address = ParseListenAddress(PlaceSetting(options.listen, "", false));
  const std::optional<BasicAuth> auth = AuthSetting();
  // Nothing is held that a sudden end would lose.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { _exit(0); });
  std::signal(SIGPIPE, SIG_IGN);
  std::optional<Webhook> webhook;
  if (const auto url = TextSetting(options.webhook, "STEPTARE_WEBHOOK")) webhook.emplace(*url, say);
  Runs runs(folders, [&](const Overview& run, const Job& job) {
    if (webhook) webhook->Note(run, job);
  });
  std::promise<void> reading;
  // The first requests wait a little for the first reading, and then get what there is.
  const auto ready = [&runs, read = reading.get_future().share(),
                      until = std::chrono::steady_clock::now() +
                              std::chrono::seconds(8)]() -> const Runs& {
    read.wait_until(until);
    return runs;
  };
  std::optional<WebServer> server;
  try {
    server.emplace(
        address, auth,
        RoutesOf({.metrics = [=] { return AllMetrics(ready()); },
                  .runs = [=] { return RunsJson(ready()); },
                  .page = [=](auto& request,
                              auto& nonce) { return ServicePage(ready(), request, nonce); }}));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(Format("cannot listen on {}: {}; give --listen another address",
                                    address.Text(), error.what()));
  }
  say("serving http://" + server->address().Text() + "/");
  for (const std::filesystem::path& folder : folders) {
    if (std::error_code error; !std::filesystem::exists(folder, error))
      say(folder.string() + " is not there yet, and is waited for");
  }
  runs.Update();
  reading.set_value();
  for (;; runs.Update()) std::this_thread::sleep_for(std::chrono::seconds(1));
}

}  // namespace steptare::internal
