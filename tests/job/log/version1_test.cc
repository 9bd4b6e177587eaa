// What each key of format version 1 means. The sample is never written anew: logs like it exist.
#include "tests/job/log/scratch.h"

namespace steptare::test {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// Every field has a value of its own, so that two keys cannot be taken for each other.
LogContents EveryKey() {
  const Identity identity{
      .run = "größe", .rank = 5, .world_size = 8, .local_rank = 1, .replica = 2};
  PrefixTotals fit{.name = "fit",
                   .gross = seconds(28),
                   .steady = seconds(8),
                   .steps = 12,
                   .steady_steps = 9,
                   .step_sum = seconds(11),
                   .compiles = {{"jit", 4}},
                   .scalars = {{"loss", 0.25}, {"norm", std::numeric_limits<double>::infinity()}},
                   .device_busy = milliseconds(7500),
                   .device_idle = milliseconds(500)};
  fit.time[Category::kStep] = seconds(10);
  fit.time[Category::kDataWait] = seconds(1);
  fit.time[Category::kCompile] = seconds(6);
  fit.time[Category::kCheckpoint] = seconds(2);
  fit.time[Category::kPrepare] = seconds(4);
  fit.time[Category::kOther] = seconds(2);
  fit.step_buckets[12] = 12;
  for (const auto& [kind, amount] : {std::pair(WorkKind::kSamples, 120.0),
                                     {WorkKind::kTokens, 1200},
                                     {WorkKind::kPaddedTokens, 1600},
                                     {WorkKind::kLossTokens, 800},
                                     {WorkKind::kFlops, 4e15}}) {
    fit.work[kind] = amount;
    fit.steady_work[kind] = amount * 0.75;
  }
  PrefixTotals eval{.name = "eval", .gross = seconds(3)};
  eval.time[Category::kOther] = seconds(3);
  Snapshot last{.identity = identity,
                .wall = milliseconds(28250),
                .pending = milliseconds(250),
                .prefixes = {{.name = "none"}, fit, eval},
                .background_compile = milliseconds(30),
                .late_compile = milliseconds(20),
                .last_step_age = milliseconds(260),
                .global_step_prefix = "fit",
                .first_step = 100,
                .global_step = 112,
                .total_steps = 500,
                .peak_flops_per_second = 9.89e14,
                .compiling = true,
                .recompile_limit_reached = true,
                .detectors = {{"jit", Quality::kPartial}}};
  last.errors[ErrorKind::kPush] = 7;
  const auto tare = [](int step, std::optional<Category> category, int start, int duration) {
    return internal::TareRecord{{.prefix = "fit",
                                 .step = step,
                                 .global_step = 99 + step,
                                 .category = category,
                                 .start = seconds(start),
                                 .duration = seconds(duration),
                                 .backend = category == Category::kCompile ? "jit" : ""}};
  };
  std::vector records = {tare(1, Category::kPrepare, 0, 4),     tare(1, Category::kCompile, 4, 2),
                         tare(2, Category::kCompile, 6, 1),     tare(5, std::nullopt, 11, 3),
                         tare(6, Category::kCheckpoint, 15, 2), tare(9, Category::kCompile, 18, 3)};
  records[1].event.details = {.function = "forward", .reason = "size", .cache_hit = false};
  records[2].event.continued = true;
  records[3].event.nested_prefix = "eval";
  records[5].pieces = 3;
  return {.header = {.identity = identity,
                     .steptare_version = "0.1.0",
                     .start = internal::UnixTime(seconds(1'600'000'000)),
                     .host = "node0",
                     .pid = 4242,
                     .job_id = "job7",
                     .master_port = "29500",
                     .restart_count = 3},
          .tare = records,
          .snapshots = 1,
          .last = last};
}

constexpr const char* kSample = "tests/cli/version1/every_key.jsonl";

TEST(Version1, EveryKeyOfTheSampleKeepsItsMeaning) {
  const Scratch scratch;
  std::filesystem::copy_file(kSample, scratch.folder / "log.jsonl");
  const LogContents read = scratch.Read();
  const LogContents expected = EveryKey();
  EXPECT_EQ(read.header, expected.header);
  EXPECT_EQ(read.tare, expected.tare);
  EXPECT_EQ(read.last, expected.last);
}

TEST(Version1, TheWriterStillWritesTheSample) {
  const LogContents log = EveryKey();
  std::string text;
  AppendHeader(text, log.header);
  for (const internal::TareRecord& record : log.tare) AppendTare(text, record);
  internal::AppendSnapshot(text, log.last, {}, log.header.start + log.last.wall);
  EXPECT_EQ(text, TextOf(kSample));
}

}  // namespace
}  // namespace steptare::test
