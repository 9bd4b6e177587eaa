// Damages real logs at random. Every command must then work or name the file; the sanitizers watch.
#include <gmock/gmock.h>

#include <random>

#include "cli/backfill.h"
#include "cli/trace.h"
#include "tests/job/log/scratch.h"
#include "toolkit/service/follower.h"
#include "views/compare_text.h"
#include "views/page/page.h"
#include "views/report.h"

namespace steptare::test {
namespace {

constexpr std::array kValues = {"0",
                                "1",
                                "2",
                                "-1",
                                "1e100",
                                "1e-320",
                                "1e308",
                                "0.5",
                                "null",
                                "true",
                                "[]",
                                "{}",
                                "\"\"",
                                "\"none\"",
                                "\"NaN\"",
                                "[[[[1",
                                "1000",
                                "1099511627776",
                                "9007199254740992",
                                "288230376151711744",
                                "4000000000000000000",
                                "9223372036854775807",
                                "18446744073709551616",
                                "\"\\u0000\""};

void Mutate(std::string& text, std::mt19937& random) {
  if (text.empty()) return;
  const auto below = [&](std::size_t limit) { return random() % limit; };
  const std::size_t at = below(text.size());
  const std::size_t line = text.rfind('\n', at) + 1;
  const std::size_t line_size = std::min(text.find('\n', line), text.size() - 1) + 1 - line;
  switch (below(12)) {
    case 0:
      text[at] = static_cast<char>(random());
      break;
    case 1:
      text.resize(at);
      break;
    case 2:
      text.erase(line, line_size);
      break;
    case 3:
      text.insert(text.rfind('\n', below(text.size())) + 1, text.substr(line, line_size));
      break;
    case 4:
      text.erase(at, below(40));
      break;
    default:
      // Another value keeps the line valid JSON, and so reaches further in.
      if (const std::size_t colon = text.find("\":", at); colon != text.npos) {
        text.replace(colon + 2, text.find_first_of(",}", colon) - colon - 2,
                     kValues[below(kValues.size())]);
      }
  }
}

void RunAllCommands(const std::filesystem::path& folder, bool backfill) {
  const auto quiet = [](const std::string& /*warning*/) {};
  const internal::LoggedRun job = internal::ChooseRun({{folder}}, quiet);
  const internal::Job figures = internal::ReadJob(job, quiet);
  std::ostringstream out;
  out << internal::TextReport(figures) << internal::JsonReport(figures)
      << internal::RunPage(figures) << internal::Explanation(figures, /*json=*/true);
  internal::WriteTrace(job, {}, quiet, out);
  if (backfill) internal::WriteBackfill(job, {.samples_per_part = 500}, quiet, out);
  if (internal::MainPrefix(figures.total) != nullptr) {
    out << internal::ComparisonText(internal::Compare({figures}, {figures, figures}, "", ""));
  }
}

TEST(Fuzz, ADamagedLogIsReadOrRefusedByName) {
  std::vector<std::filesystem::path> files(
      std::filesystem::directory_iterator("tests/cli/version1"), {});
  std::ranges::sort(files);
  // More rounds: --test_env=FUZZ_ROUNDS=100000.
  const char* wanted = std::getenv("FUZZ_ROUNDS");
  const int rounds = wanted == nullptr ? 250 : std::stoi(wanted);
  const Scratch scratch;
  int refused = 0;
  for (int seed = 0; seed < rounds; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    // The logs are of two runs, two attempts and two ranks; any one may be alone.
    const std::size_t victim = random() % files.size();
    const bool alone = random() % 3 == 0;
    for (std::size_t i = 0; i < files.size(); ++i) {
      const auto path = scratch.folder / files[i].filename();
      std::filesystem::remove(path);
      if (alone && i != victim) continue;
      std::string text = TextOf(files[i]);
      for (unsigned left = i == victim ? 1 + random() % 2 : 0; left > 0; --left) {
        Mutate(text, random);
      }
      std::ofstream(path, std::ios::binary) << text;
    }
    try {
      RunAllCommands(scratch.folder, /*backfill=*/seed % 8 == 0);
    } catch (const internal::BadLog& error) {
      ASSERT_THAT(error.what(), testing::StartsWith(scratch.folder.string()));
      ++refused;
    }
  }
  EXPECT_GT(refused, rounds / 5);
  EXPECT_LT(refused, rounds * 4 / 5);
}

}  // namespace
}  // namespace steptare::test
