#include "cli/service/serve.h"

#include <csignal>
#include <future>
#include <thread>

#include "base/process/environment.h"
#include "base/process/settings.h"
#include "base/text/format.h"
#include "cli/service/webhook.h"
#include "metrics/server/web_server.h"
#include "toolkit/service/site.h"

namespace steptare::internal {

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

void Serve(const std::vector<std::string>& places, const ServeOptions& options, const Warn& say) {
  const std::vector<std::filesystem::path> folders = FoldersOf(places);
  const ListenAddress address = ParseListenAddress(PlaceSetting(options.listen, "", false));
  const std::optional<BasicAuth> auth = AuthSetting();
  // Nothing is held that a sudden end would lose.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { _exit(0); });
  std::signal(SIGPIPE, SIG_IGN);
  std::optional<Webhook> webhook;
  if (const auto url = TextSetting(options.webhook, "STEPTARE_WEBHOOK")) webhook.emplace(*url, say);
  Runs runs(Folders(folders), [&](const Overview& run, const Job& job) {
    if (webhook) webhook->Note(run, job);
  });
  std::promise<void> reading;
  // The first requests wait a little for the first reading, and then get what there is.
  const auto routes = [answer = ServiceRoutes(runs, /*alone_opens=*/false),
                       read = reading.get_future().share(),
                       until = std::chrono::steady_clock::now() +
                               std::chrono::seconds(8)](const WebRequest& request) {
    read.wait_until(until);
    return answer(request);
  };
  std::optional<WebServer> server;
  try {
    server.emplace(address, auth, routes);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(Format("cannot listen on {}: {}; give --listen another address",
                                    address.Text(), error.what()));
  }
  say("serving http://" + server->address().Text() + "/");
  for (const std::filesystem::path& folder : folders) {
    if (std::error_code error; !std::filesystem::exists(folder, error))
      say(folder.string() + " is not there yet: its runs will show once it is");
  }
  runs.Update();
  reading.set_value();
  for (;; runs.Update()) std::this_thread::sleep_for(std::chrono::seconds(1));
}

}  // namespace steptare::internal
