// Users' names and numbers in every kind of output.
#include <prometheus/text_serializer.h>

#include <cmath>
#include <locale>
#include <sstream>

#include "base/text/text.h"
#include "metrics/metric_families.h"
#include "steptare/prometheus_adapter.h"
#include "tests/support/manual_run.h"

namespace steptare {
namespace {

using testing::HasSubstr;
using testing::Not;

class Output : public test::ManualRun, public testing::Test {};

TEST(Text, InvalidUtf8IsSpeltOutAndValidIsKept) {
  EXPECT_EQ(ValidUtf8("héllo 学習 😀"), "héllo 学習 😀");
  EXPECT_EQ(ValidUtf8("a\xff\xc3"), R"(a\xff\xc3)");
  EXPECT_EQ(ValidUtf8("\xc0\x80\xed\xa0\x80"), R"(\xc0\x80\xed\xa0\x80)");
  EXPECT_EQ(ValidUtf8("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");
  EXPECT_EQ(Printable("a\x1b[2J\n\xc2\x9b"), R"(a\x1b[2J\x0a\xc2\x9b)");
}

TEST(Text, PercentEncodingKeepsOnlyWhatAUrlAndAFileNameBothTake) {
  EXPECT_EQ(PercentEncoded("aZ9-_./ %é"), "aZ9-_.%2F%20%25%C3%A9");
}

TEST(Text, LongNamesAreCutBetweenCharactersAndStayDistinct) {
  const std::string cut = ValidUtf8("学学学学学学学学a", 20);
  EXPECT_THAT(cut, testing::MatchesRegex("学学学~[0-9a-f]{8}"));
  EXPECT_NE(cut, ValidUtf8("学学学学学学学学b", 20));
}

TEST_F(Output, NamesStayText) {
  {
    const Scope phase = run.Phase("a\"b\\c\nd\x1b\xff");
    Pass(1);
  }
  EXPECT_THAT(run.MetricsText(), HasSubstr("prefix=\"a\\\"b\\\\c\\nd\x1b\\\\xff\"} 1\n"));
  EXPECT_THAT(run.Summary().Json(), HasSubstr(R"("a\"b\\c\u000ad\u001b\\xff_runtime": 1)"));
  EXPECT_THAT(run.Summary().Table(), HasSubstr(R"(a"b\c\x0ad\x1b\xff)"));
}

TEST_F(Output, TheTextIsThatOfPrometheusCpp) {
  for ([[maybe_unused]] const int i : run.Loop("a\"b\\c\nd", Fetches(7, 1.0 / 3))) {
    run.Add({.samples = 3e17});
    run.Record("low", -INFINITY);
    run.Record("small", 1e-7 / 3);
  }
  EXPECT_EQ(run.MetricsText(),
            prometheus::TextSerializer().Serialize(MakeCollectable(run.snapshots())->Collect()));
}

TEST_F(Output, NamesThatLookTheSameAreOneSeries) {
  for (const char* name : {"\xff", "\\xff"}) {
    const Scope phase = run.Phase(name);
    Pass(1);
  }
  EXPECT_EQ(run.Snapshot().prefixes.size(), 2);
  EXPECT_EQ(run.Summary()["\\xff_runtime"], 2);
}

TEST_F(Output, ANonFiniteScalarShowsAndTouchesNoCounter) {
  const Scope phase = run.Phase("train");
  run.Record("loss", std::nan(""));
  EXPECT_THAT(run.MetricsText(), HasSubstr("name=\"loss\"} Nan\n"));
  run.Record("loss", 2);
  EXPECT_THAT(run.MetricsText(), Not(HasSubstr("Nan")));
}

TEST_F(Output, NumbersIgnoreTheLocale) {
  struct German final : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale::classic(), new German));
  for ([[maybe_unused]] const int i : run.Loop("train", Fetches(2469, 0.5))) {
  }
  std::ostringstream table;
  table << run.Summary();
  const std::string page = run.MetricsText();
  const std::string json = run.Summary().Json();
  std::locale::global(before);
  EXPECT_THAT(
      page,
      HasSubstr("steptare_net_seconds_total{run=\"run\",rank=\"0\",prefix=\"train\"} 1234.5\n"));
  EXPECT_THAT(page, HasSubstr("le=\"0.5\"} 2469\n"));
  EXPECT_THAT(json, HasSubstr("\"train_runtime\": 1234.5,"));
  EXPECT_THAT(table.str(), HasSubstr("1234.500 s"));
}

TEST_F(Output, WithoutPartsThePageHasUnderFiveThousandSeries) {
  for (int i = 0; i < 300; ++i) {
    for ([[maybe_unused]] const int batch : run.Loop(std::to_string(i), Fetches(2, 1))) {
      run.Add({.samples = 1, .tokens = 1});
      run.Record(std::to_string(i), 1);
      run.compiles().SetQuality(std::to_string(i), Quality::kExact);
    }
  }
  std::size_t count = 0;
  for (const MetricFamily& family : MetricFamilies(run.Snapshot())) {
    for (const Series& series : family.series)
      count += series.buckets.empty() ? 1 : series.buckets.size() + 2;
  }
  EXPECT_GT(count, 3500);
  EXPECT_LE(count, 5000);
}

TEST_F(Output, ADetectorThatHasStoppedIsOffOnceItMissesAStep) {
  run.compiles().SetQuality("torchscript", Quality::kExact);
  run.compiles().EndWatch("torchscript");
  EXPECT_THAT(run.MetricsText(), HasSubstr("backend=\"torchscript\",quality=\"exact\"} 1\n"));
  for ([[maybe_unused]] const int i : run.Loop("train", Fetches(1, 1))) {
  }
  EXPECT_THAT(run.MetricsText(), HasSubstr("backend=\"torchscript\",quality=\"off\"} 1\n"));
}

}  // namespace
}  // namespace steptare
