#include "views/compiles_text.h"

#include "account/snapshot/json_writer.h"
#include "base/text/format.h"
#include "base/text/wording.h"
#include "job/findings/compiling.h"

namespace steptare::internal {

std::vector<Row> FunctionRows(const Snapshot& job, std::size_t limit) {
  TimeByName by_stage;
  for (const CompiledFunction& function : job.compiled_functions) {
    for (const auto& [stage, time] : function.stages) by_stage[stage] += time;
  }
  const Duration all = CompiledFunction{.stages = by_stage}.Time();
  std::erase_if(by_stage, [&](auto& stage) { return stage.second < all / 100; });
  const std::vector<std::string> stages = LargestFirst(by_stage);
  std::vector<Row> rows = {{"compiled functions", "compiles", "time"}};
  rows[0].insert(rows[0].end(), stages.begin(), stages.end());
  for (const CompiledFunction& function : job.compiled_functions) {
    if (rows.size() > limit || function.Time() < all / 100) break;
    rows.push_back({"  " + Printable(ValidUtf8(function.name, 80)), Count(function.compiles),
                    ShortTime(function.Time())});
    for (const std::string& stage : stages)
      rows.back().push_back(function.stages.contains(stage) ? ShortTime(function.stages.at(stage))
                                                            : "-");
  }
  return rows.size() > 1 ? rows : std::vector<Row>();
}

std::vector<Row> BreakRows(const Snapshot& job) {
  if (job.graph_breaks.empty()) return {};
  std::vector<Row> rows = {{"where", "reason"}};
  for (const GraphBreak& each : job.graph_breaks) rows.push_back({each.where, each.reason});
  if (const std::int64_t more = job.graph_break_count - std::ssize(job.graph_breaks); more > 0)
    rows.push_back({"elsewhere", Count(more) + " more"});
  return rows;
}

std::vector<std::string> CompileSentences(const Snapshot& job) {
  std::vector<std::string> sentences;
  if (const std::int64_t graphs = job.compile_cache_hits + job.compile_cache_misses; graphs > 0) {
    const Duration saved = job.compile_time_saved;
    sentences.push_back(Format("{} of {} came from the compiler's cache{}.",
                               Count(job.compile_cache_hits), Count(graphs, "graph"),
                               saved > Duration() ? ", which saved " + ShortTime(saved) : ""));
  }
  if (!job.cache_miss_reason.empty())
    sentences.push_back(Format("Since the cache was filled: {}.", job.cache_miss_reason));
  for (const PrefixTotals& prefix : job.prefixes) {
    if (prefix.against_eager) sentences.push_back(ComparisonText(job, prefix));
    if (prefix.trial_steps > 0) {
      sentences.push_back(
          Format("The net rate of {} leaves out the {} that ran eagerly for comparison.",
                 prefix.name, Count(prefix.trial_steps, "step")));
    }
  }
  return sentences;
}

std::string CompilingText(const Snapshot& job) {
  constexpr std::size_t kMaxFunctions = 8;
  std::string out = AlignColumns(FunctionRows(job, kMaxFunctions));
  for (const std::string& sentence : CompileSentences(job)) out += Printable(sentence) + '\n';
  const std::vector<Row> breaks = BreakRows(job);
  for (const Row& row : breaks) {
    out += &row == breaks.data() ? "\ngraph breaks\n"
                                 : Format("  {}: {}\n", Printable(row[0]), Printable(row[1]));
  }
  return out;
}

std::string CompilingJson(const Snapshot& job) {
  std::vector<RawJson> functions;
  for (const CompiledFunction& function : job.compiled_functions) {
    AmountByName stages;
    for (const auto& [stage, time] : function.stages) stages[stage] = Seconds(time);
    JsonObject(functions.emplace_back().text)
        .Add("name", function.name)
        .Add("compiles", function.compiles)
        .Add("seconds", Seconds(function.Time()))
        .Add("stages", stages)
        .Add("reason", function.reason)
        .Add("at_limit", function.at_limit);
  }
  std::vector<RawJson> breaks;
  for (const GraphBreak& each : job.graph_breaks)
    JsonObject(breaks.emplace_back().text).Add("where", each.where).Add("reason", each.reason);
  std::string out;
  JsonObject(out).Add("functions", functions).Add("graph_breaks", breaks);
  return out;
}

}  // namespace steptare::internal
