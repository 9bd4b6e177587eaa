#include "steptare/exporters.h"

#include <set>
#include <stdexcept>

#include "base/process/settings.h"
#include "base/text/format.h"
#include "base/text/text.h"
#include "job/log/records.h"
#include "metrics/server/web_server.h"
#include "steptare/logging.h"
#include "steptare/pushgateway.h"
#include "steptare/run_log.h"
#include "steptare/textfile.h"
#include "trainer/exporters/tensorboard.h"
#include "trainer/ranks/rank_merge.h"
#include "trainer/run_core.h"

namespace steptare {
namespace {

using internal::DurationSetting;
using internal::FlagSetting;
using internal::TextSetting;

// Empty, with a warning, for one that is not on this machine.
std::string LocalPath(const std::optional<std::string>& given, const char* variable) {
  std::string path = internal::PlaceSetting(given, variable, /*is_path=*/true);
  if (!internal::IsRemote(path)) return path;
  Log(LogLevel::kWarning,
      Format("{}, or the option of that name, begins with '{}//'. That is a remote address, so "
             "nothing is written: give a local or mounted folder",
             variable, Printable(path.substr(0, path.find('/')))));
  return "";
}

// Makes the exporter for a target, or gives null for none. Where the target came from its variable,
// an error about it says so.
template <typename Made, typename ReadOptions, typename... Source>
std::unique_ptr<Made> Make(const std::optional<std::string>& given, const char* variable,
                           ReadOptions read_options, const Source&... source) {
  const std::string target = std::same_as<Made, Textfile>
                                 ? LocalPath(given, variable)
                                 : internal::PlaceSetting(given, variable, /*is_path=*/false);
  if (target.empty()) return nullptr;
  const auto options = read_options();
  try {
    return std::make_unique<Made>(source..., target, options);
  } catch (const std::invalid_argument& error) {
    if (given) throw;
    throw std::invalid_argument(std::string(variable) + ": " + error.what());
  }
}

ServerOptions ReadServerOptions(const ExportersOptions& given) {
  return {.auth = given.serve_auth ? given.serve_auth : internal::AuthSetting()};
}

PushOptions ReadPushOptions(const ExportersOptions& given) {
  const PushOptions usual;
  return {
      .job = TextSetting(given.push_job, "STEPTARE_PUSH_JOB").value_or(usual.job),
      .interval =
          DurationSetting(given.push_interval, "STEPTARE_PUSH_INTERVAL").value_or(usual.interval),
      .timeout =
          DurationSetting(given.push_timeout, "STEPTARE_PUSH_TIMEOUT").value_or(usual.timeout),
      .delete_at_end = FlagSetting(given.push_delete, "STEPTARE_PUSH_DELETE").value_or(false),
      .ca_file =
          internal::PlaceSetting(given.push_ca_file, "STEPTARE_PUSH_CA_FILE", /*is_path=*/true)};
}

TextfileOptions ReadTextfileOptions(const ExportersOptions& given) {
  return {.interval = DurationSetting(given.textfile_interval, "STEPTARE_TEXTFILE_INTERVAL")
                          .value_or(TextfileOptions().interval),
          .delete_at_end =
              FlagSetting(given.textfile_delete, "STEPTARE_TEXTFILE_DELETE").value_or(false)};
}

std::shared_ptr<RankMerge> MakeMerge(const ExportersOptions& given, const SnapshotSource& source,
                                     const std::string& address) {
  const std::optional<bool> wanted = FlagSetting(given.merge_ranks, "STEPTARE_MERGE_RANKS");
  const bool has_ranks = source.identity().world_size > 1;
  const bool has_store = given.store != nullptr || internal::LauncherHasStore();
  if (!wanted.value_or(has_ranks && has_store)) return nullptr;
  const bool needs_store = given.store == nullptr && has_ranks;
  return std::make_shared<RankMerge>(
      source, needs_store ? DefaultStore() : given.store,
      MergeOptions{.interval = DurationSetting(given.merge_interval, "STEPTARE_MERGE_INTERVAL"),
                   .address = address,
                   .targets_file = LocalPath(given.targets_file, "STEPTARE_TARGETS_FILE"),
                   .if_possible = !wanted});
}

}  // namespace

Exporters::Exporters(Run& run, const ExportersOptions& options) {
  // All that can be refused comes first, since a run never lets go of an exporter.
  const std::shared_ptr push = Make<Pushgateway>(
      options.push, "STEPTARE_PUSH", [&] { return ReadPushOptions(options); }, run.snapshots());
  const std::shared_ptr textfile = Make<Textfile>(options.textfile, "STEPTARE_TEXTFILE",
                                                  [&] { return ReadTextfileOptions(options); });
  const std::string log_dir = LocalPath(options.log_dir, "STEPTARE_LOG_DIR");
  const std::string tensorboard = LocalPath(options.tensorboard, "STEPTARE_TENSORBOARD");
  const internal::LogHeader header =
      internal::HeaderOf(run.snapshots().identity(), internal::RunCore::Of(run).start);
  server_ = Make<PrometheusServer>(
      options.serve, "STEPTARE_SERVE", [&] { return ReadServerOptions(options); }, run.snapshots());
  const std::shared_ptr merge = MakeMerge(options, run.snapshots(), address());

  for (const std::string& folder : std::set{log_dir, internal::TheCommand().folder}) {
    if (folder.empty()) continue;
    const auto log = std::make_shared<RunLog>(folder, header);
    run.AddExporter(log, log->options());
  }
  if (merge) run.AddExporter(merge, merge->options());
  // What these show last stays, so it must have the job's final figures.
  const auto add_after_merge = [&](std::shared_ptr<Exporter> exporter, ExporterOptions its) {
    if (merge) exporter = merge->Before(std::move(exporter), its);
    run.AddExporter(std::move(exporter), std::move(its));
  };
  if (const auto page = server_ ? server_->tare_listener() : nullptr)
    add_after_merge(
        page,
        {.name = "the page", .error_kind = ErrorKind::kServe, .interval = std::chrono::seconds(2)});
  if (textfile) add_after_merge(textfile, textfile->options());
  if (push) add_after_merge(push, push->options());
  if (!tensorboard.empty() && header.identity.rank == 0)
    add_after_merge(std::make_shared<internal::TensorBoard>(tensorboard, OwnId(header)),
                    internal::TensorBoard::options());
}

}  // namespace steptare
