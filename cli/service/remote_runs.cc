#include "cli/service/remote_runs.h"

#include <simdjson.h>

#include "base/text/format.h"
#include "metrics/push/http_client.h"
#include "metrics/server/web_server.h"

namespace steptare::internal {
namespace {

Overview ParseRun(simdjson::dom::object from) {
  const auto text = [](simdjson::dom::object of, const char* key) {
    return std::string(of[key].get_string().value());
  };
  const auto number = [&](const char* key) -> std::optional<double> {
    if (from[key].is_null()) return std::nullopt;
    return std::clamp(from[key].get_double().value(), 0.0, 9e18);
  };
  Overview run;
  for (const auto& [key, field] : {std::pair("id", &run.id),
                                   {"name", &run.name},
                                   {"state", &run.state},
                                   {"outcome", &run.outcome},
                                   {"detail", &run.detail},
                                   {"unit", &run.unit}})
    *field = text(from, key);
  run.start += std::chrono::seconds(std::llround(std::min(number("start_unix").value_or(0), 9e9)));
  run.wall = number("wall").value_or(0);
  run.ranks = static_cast<int>(std::min(number("ranks").value_or(1), 1e9));
  if (from["user"].is_string()) run.user = text(from, "user");
  run.rate = number("rate");
  run.in_doubt = from["in_doubt"].get_bool();
  run.global_step = static_cast<std::int64_t>(number("global_step").value_or(0));
  run.seconds_left = number("seconds_left");
  if (const auto total = number("total_steps")) run.total_steps = static_cast<std::int64_t>(*total);
  const simdjson::dom::array findings = from["findings"];
  for (const simdjson::dom::object finding : findings) {
    run.findings.push_back({text(finding, "code"), text(finding, "prefix"),
                            finding["seconds"].get_double(), finding["speedup"].get_double(),
                            text(finding, "text"), text(finding, "advice")});
    if (finding["device_hours"].is_number())
      run.findings.back().device_hours = finding["device_hours"].get_double().value();
    if (finding["cost"].is_number())
      run.findings.back().cost = finding["cost"].get_double().value();
  }
  return run;
}

}  // namespace

std::vector<Overview> FetchRuns(std::string url) {
  if (url.find("://") == url.npos) url.insert(0, "http://");
  url.erase(std::min(url.find_first_of("?#"), url.size()));
  for (const std::string_view ending : {"/", "/metrics", "/api/runs"}) {
    if (url.ends_with(ending)) url.resize(url.size() - ending.size());
  }
  const std::size_t at = url.rfind('@');
  const std::string shown = at == url.npos ? url : url.substr(at + 1);
  const std::optional<BasicAuth> auth = AuthSetting();
  std::string body;
  try {
    Send({.method = "GET",
          .url = url + "/api/runs",
          .credentials = at == url.npos && auth ? auth->user + ":" + auth->password : "",
          .timeout = std::chrono::seconds(10),
          .reply = &body});
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(Format("no list of runs from {}: {}", shown, error.what()));
  }
  try {
    simdjson::dom::parser parser;
    const simdjson::dom::array listed = parser.parse(body);
    std::vector<Overview> runs;
    for (const simdjson::dom::object run : listed) runs.push_back(ParseRun(run));
    return runs;
  } catch (const simdjson::simdjson_error&) {
    throw std::runtime_error(shown +
                             " answers, but is neither a job's endpoint nor steptare serve");
  }
}

}  // namespace steptare::internal
