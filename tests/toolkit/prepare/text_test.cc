#include <fnmatch.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <sstream>

#include "steptare/census.h"
#include "toolkit/prepare/name_pattern.h"

namespace steptare {
namespace {

TEST(NamePatternTest, AgreesWithTheShell) {
  std::mt19937 random(1);
  const auto text = [&](std::string_view letters) {
    std::string word(random() % 7, ' ');
    for (char& letter : word) letter = letters[random() % letters.size()];
    return word;
  };
  for (int round = 0; round < 20'000; ++round) {
    const std::string pattern = text("ab.*?");
    const std::string name = text("ab.*");
    ASSERT_EQ(Matches(pattern, name), fnmatch(pattern.c_str(), name.c_str(), 0) == 0)
        << pattern << " on " << name;
  }
}

TEST(NamePatternTest, NearMatchesForgiveASlipAndAMissingStart) {
  const std::vector<std::string> names{"head", "blocks.0.key", "blocks.0.query", "blocks.1.query"};
  EXPECT_THAT(NearMatches("haed", names), testing::StartsWith("'head', "));
  for (const char* pattern : {"*.qeury", "query", "block.?.query"}) {
    EXPECT_THAT(NearMatches(pattern, names),
                testing::StartsWith("'blocks.0.query', 'blocks.1.query', '"));
  }
  EXPECT_EQ(NearMatches("head", {}), "none");
}

Census Example() {
  return {{{"", "Net", 3, {{"aten::add", 1}}},
           {"body", "Block", 2},
           {"body.up", "Linear", 4, {{"aten::add", 2}, {"my::op", 1}}, 1'234'567, 1000},
           {"head", "Linear", 1, {}, 10, 10}}};
}

TEST(CensusTest, PrintsATableWithItsTotal) {
  EXPECT_EQ((std::ostringstream() << Example()).str(),
            "module   type    parameters  trainable  nodes  operators\n"
            "(root)   Net              0          0      3  add\n"
            "body     Block            0          0      2\n"
            "body.up  Linear   1,234,567      1,000      4  add x2, my::op\n"
            "head     Linear          10         10      1\n"
            "(total)           1,234,577      1,010     10  add x3, my::op\n");
}

TEST(CensusTest, CollapsingAddsAModuleToItsAncestor) {
  const Census census = Example().Collapsed(1);
  ASSERT_EQ(census.rows.size(), 3);
  EXPECT_EQ(census.rows[1].name, "body");
  EXPECT_EQ(census.rows[1].nodes, 6);
  EXPECT_EQ(census.rows[1].parameters, 1'234'567);
  EXPECT_EQ(Example().Collapsed(0).rows.at(0).trainable, 1010);
}

TEST(CensusTest, ANameCannotSteerTheTerminal) {
  const std::string table = (std::ostringstream() << Census{{{"a\x1b[2J\nb", "\x1b[31m"}}}).str();
  EXPECT_EQ(table.find('\x1b'), std::string::npos);
  EXPECT_EQ(std::ranges::count(table, '\n'), 3);
}

}  // namespace
}  // namespace steptare
