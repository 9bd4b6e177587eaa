#include "metrics/push/push_address.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

namespace steptare::internal {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

TEST(PushAddress, TakesAHostAndPortOrAUrl) {
  EXPECT_EQ(ParsePushAddress("gateway:9091").url, "http://gateway:9091");
  EXPECT_EQ(ParsePushAddress("https://gateway/under/here//").url, "https://gateway/under/here");
  EXPECT_EQ(ParsePushAddress("[::1]:9091").url, "http://[::1]:9091");
  EXPECT_EQ(ParsePushAddress("http://[::1]").url, "http://[::1]");
}

TEST(PushAddress, KeepsCredentialsOutOfTheUrl) {
  const PushAddress address = ParsePushAddress("https://me:p%2Fa@ss:%25@gateway:1");
  EXPECT_EQ(address.url, "https://gateway:1");
  EXPECT_EQ(address.credentials, "me:p/a@ss:%");
}

TEST(PushAddress, ARefusalNamesTheCauseAndNoPassword) {
  for (const auto& [text, cause] : std::initializer_list<std::pair<std::string, const char*>>{
           {"", "HOST:PORT"},
           {"9091", "HOST:PORT"},
           {":9091", "HOST:PORT"},
           {"gate way:1", "HOST:PORT"},
           {"gateway\r\nX:1", "HOST:PORT"},
           {"[gateway]:1", "HOST:PORT"},
           {"gateway:0", "1 to 65535"},
           {"gateway:65536", "1 to 65535"},
           {"me:hunter2@gateway:", "1 to 65535"},
           {"file:///folder", "scheme"},
           {"ftp://me:hunter2@gateway", "scheme"},
           {"gateway/a?b", "query"},
           {"gateway/metrics/job/x", "alone"},
           {"hunter2@gateway", "USER:PASSWORD"},
           {"me:hunter2/@gateway", "percent-encoded"},
           {"me:hunter2%4@gateway", "percent-encoded"},
           {"me:hunter2%00@gateway", "percent-encoded"}}) {
    EXPECT_THAT([&] { ParsePushAddress(text); },
                ThrowsMessage<std::invalid_argument>(
                    testing::AllOf(HasSubstr(cause), Not(HasSubstr("hunter2")))))
        << text;
  }
}

TEST(PushAddress, RandomTextIsRefusedOrReadsBackTheSame) {
  const std::vector<std::string> parts = {"http://", "https://", "a",  "b.c", ":",    "80",
                                          "/",       "@",        "%",  "%41", "[",    "]",
                                          "[::1]",   "?",        "\n", " ",   "\xff", {'\0'}};
  std::mt19937 random(7);
  int taken = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string text;
    for (auto count = random() % 7; count > 0; --count) text += parts[random() % parts.size()];
    std::string url;
    try {
      url = ParsePushAddress(text).url;
    } catch (const std::invalid_argument&) {
      continue;
    }
    ++taken;
    EXPECT_EQ(url.find_first_of(std::string_view("@?\n \xff\0", 6)), std::string::npos) << url;
    EXPECT_EQ(ParsePushAddress(url).url, url);
  }
  EXPECT_GT(taken, 100);
}

TEST(PushAddress, NamesAreEncodedInTheGroupsPath) {
  EXPECT_EQ(GroupPath("job", {.run = "../?>", .rank = 3}),
            "/metrics/job@base64/am9i/run@base64/Li4vPz4/rank/3");
}

}  // namespace
}  // namespace steptare::internal
