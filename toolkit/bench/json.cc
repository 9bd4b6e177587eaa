#include "toolkit/bench/json.h"

#include <nlohmann/json.hpp>

namespace steptare {
namespace {

using Json = nlohmann::ordered_json;

// Bytes that are no UTF-8 come from users' paths and messages.
std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json SecondsOrNull(const std::optional<Duration>& time) {
  return time ? Json(Seconds(*time)) : Json();
}

Json PaybackJson(const std::optional<Payback>& payback) {
  if (!payback) return nullptr;
  return payback->steps ? Json(*payback->steps) : Json("never");
}

Json SteadyJson(const std::optional<StepQuantiles>& steady) {
  if (!steady) return nullptr;
  const auto& interval = steady->interval;
  return {{"count", steady->count},
          {"min", Seconds(steady->min)},
          {"p10", Seconds(steady->p10)},
          {"median", Seconds(steady->median)},
          {"p90", Seconds(steady->p90)},
          {"p99", Seconds(steady->p99)},
          {"max", Seconds(steady->max)},
          {"median_interval",
           interval ? Json::array({Seconds(interval->low), Seconds(interval->high)}) : Json()}};
}

Json ResultJson(const BenchResult& result) {
  const BenchCase& bench_case = result.bench_case;
  Json json = {{"name", Name(bench_case)},
               {"mode", Name(bench_case.mode)},
               {"task", Name(bench_case.task)},
               {"batch_size", OrNull(bench_case.batch_size)},
               {"world_size", bench_case.world_size},
               {"error", nullptr}};
  if (result.failure) {
    json["error"] = result.failure->message;
    json["error_details"] = result.failure->details;
    return json;
  }
  json["batch_size"] = result.batch_size;
  json["device"] = result.device;
  json["threads"] = result.threads;
  json["cold_compile_seconds"] = SecondsOrNull(result.cold_compile);
  json["warm_compile_seconds"] = SecondsOrNull(result.warm_compile);
  json["cold_payback_steps"] = PaybackJson(result.cold_payback);
  json["warm_payback_steps"] = PaybackJson(result.warm_payback);
  json["timed_steps"] = result.timed_steps;
  json["steady_step_seconds"] = SteadyJson(result.steady);
  json["samples_per_second"] = OrNull(result.samples_per_second);
  json["peak_memory"] = Json::array();
  for (const PeakMemory& peak : result.peak_memory) {
    json["peak_memory"].push_back(
        {{"host_bytes", peak.host_bytes}, {"device_bytes", OrNull(peak.device_bytes)}});
  }
  json["recompiles"] = Json::array();
  for (const Recompile& recompile : result.recompiles) {
    json["recompiles"].push_back({{"rank", recompile.rank},
                                  {"step", recompile.step},
                                  {"seconds", Seconds(recompile.duration)},
                                  {"function", recompile.details.function},
                                  {"reason", recompile.details.reason}});
  }
  json["warnings"] = result.warnings;
  json["log_dir"] = result.log_dir.empty() ? Json() : Json(result.log_dir.string());
  return json;
}

Duration Nanoseconds(const Json& json) { return Duration(json.get<std::int64_t>()); }

}  // namespace

std::string BenchReport::Json() const {
  auto cases = nlohmann::ordered_json::array();
  for (const BenchResult& result : results) cases.push_back(ResultJson(result));
  return Dump({{"format", "steptare-bench"}, {"version", 1}, {"name", name}, {"cases", cases}}, 2) +
         "\n";
}

namespace internal {

std::string ToJson(const RankOutcome& outcome) {
  if (const auto* failure = std::get_if<BenchFailure>(&outcome)) {
    return Dump(
        {{"cause", failure->cause}, {"message", failure->message}, {"details", failure->details}},
        -1);
  }
  const auto& result = std::get<RankResult>(outcome);
  Json json = {{"batch_size", result.setup.batch_size},
               {"device", result.setup.device},
               {"threads", result.setup.threads},
               {"warnings", result.setup.warnings},
               {"compile", result.compile.count()},
               {"settled", result.settled},
               {"recompile_limit_reached", result.recompile_limit_reached},
               {"detectors", result.detectors},
               {"steps", Json::array()},
               {"gross", result.gross.count()},
               {"recompiles", Json::array()},
               {"host_bytes", result.peak_memory.host_bytes},
               {"device_bytes", OrNull(result.peak_memory.device_bytes)}};
  Json& steps = json["steps"];
  for (Duration step : result.steps) steps.push_back(step.count());
  for (const Recompile& recompile : result.recompiles) {
    json["recompiles"].push_back({{"rank", recompile.rank},
                                  {"step", recompile.step},
                                  {"duration", recompile.duration.count()},
                                  {"function", recompile.details.function},
                                  {"reason", recompile.details.reason},
                                  {"cache_hit", OrNull(recompile.details.cache_hit)}});
  }
  return Dump(json, -1);
}

RankOutcome OutcomeFromJson(const std::string& text) {
  const Json json = Json::parse(text);
  if (json.contains("cause")) {
    return BenchFailure{json.at("cause"), json.at("message"), json.at("details")};
  }
  RankResult result{
      .setup = {json.at("batch_size"), json.at("device"), json.at("threads"), json.at("warnings")},
      .compile = Nanoseconds(json.at("compile")),
      .settled = json.at("settled"),
      .recompile_limit_reached = json.at("recompile_limit_reached"),
      .detectors = json.at("detectors"),
      .gross = Nanoseconds(json.at("gross")),
      .peak_memory = {json.at("host_bytes")}};
  if (const Json& bytes = json.at("device_bytes"); !bytes.is_null()) {
    result.peak_memory.device_bytes = bytes.get<std::int64_t>();
  }
  for (const Json& step : json.at("steps")) result.steps.push_back(Nanoseconds(step));
  for (const Json& recompile : json.at("recompiles")) {
    CompileDetails details{recompile.at("function"), recompile.at("reason")};
    if (const Json& hit = recompile.at("cache_hit"); !hit.is_null()) {
      details.cache_hit = hit.get<bool>();
    }
    result.recompiles.push_back({recompile.at("rank"), recompile.at("step"),
                                 Nanoseconds(recompile.at("duration")), details});
  }
  return result;
}

}  // namespace internal
}  // namespace steptare
