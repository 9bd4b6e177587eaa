// What is left of arguments, exceptions and paths.
#include "base/process/secrets.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <random>

#include "base/text/text.h"

namespace steptare::internal {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

std::vector<std::string> Command(const std::string& arguments) {
  std::vector<std::string> words = {"/home/me/train.py"};
  for (const std::string_view word : Words(arguments)) words.emplace_back(word);
  return words;
}

TEST(Arguments, ByDefaultOnlyNamesAndPlainNumbersAreLeft) {
  // Each # stands for a mark.
  for (const auto& [given, shown] :
       Cases{{"--lr 3e-4 --amp=True --max_tokens 512 --sizes 1 -2 3 --fast", ""},
             {"model.depth=12 +seed=7 -b 64 -lr 0.1 --top-p 0.9 --tag=", ""},
             {"--data /home/me/x --opt=adam name=first", "--data # --opt=# name=#"},
             {"123456 hunter2 --n=3 4", "# # --n=3 #"},
             {"-p 123456 --passcode 1234 --apikeys a b --pin=99",
              "-p *** --passcode *** --apikeys *** *** --pin=***"},
             {"--password -abc --token a=1 --use_auth_token --steps 5",
              "--password *** --token *** --use_auth_token --steps 5"},
             {"-phunter2 -khunter2", "-p*** -k#"},
             {"--notify https://hooks.example/T0/B0/abc", "--notify #"},
             {"aHVudGVyMg== hf_abcdefghijklmnop=1 /home/me/lr=0.1", "# # #"}}) {
    std::string marked = MarkedArguments(Command(given));
    for (std::size_t at = 0; (at = marked.find('#', at)) != marked.npos;) marked.erase(++at, 4);
    EXPECT_EQ(marked, "train.py " + (shown.empty() ? given : shown));
  }
}

TEST(Arguments, AMarkShowsOnlyWhetherTwoValuesDiffer) {
  EXPECT_EQ(MarkedArguments({"job", "--opt", "a"}), "job --opt #e40c");
  EXPECT_EQ(MarkedArguments({"job", "--opt", "b"}), "job --opt #e70c");
  EXPECT_THAT(MarkedArguments({"job", std::string(5000, 'x')}),
              testing::MatchesRegex("job #[0-9a-f]{4}"));
}

TEST(Arguments, WhenKeptThoseThatLookLikeSecretsAreStillMasked) {
  for (const auto& [given, shown] :
       Cases{{"--max_tokens 512 --tokenizer gpt2 lr=3e-4 /data/run_2024/x.json -epochs 3", ""},
             {"--hub_token abc --steps 5", "--hub_token *** --steps 5"},
             {"--API-Key=abc wandb.apiKey=abc DB_PASSWORD=a=b",
              "--API-Key=*** wandb.apiKey=*** DB_PASSWORD=***"},
             {"--data https://me:pw@host/x?sig=abc", "--data https://***@host/x?***"},
             {"--push=me:pw@host:9091", "--push=***"},
             {"hf_abcdefghijklmnop --id 0123456789abcdef0123456789abcdef", "*** --id ***"},
             {R"(--config {"secret":"abc"})", R"(--config {"secret":"***"})"}}) {
    EXPECT_EQ(MaskedArguments(Command(given)), "train.py " + (shown.empty() ? given : shown));
  }
}

TEST(WithoutSecrets, MasksEachKindAndLeavesTheRest) {
  for (const auto& [given, shown] :
       Cases{{"403 for url: https://me:p@ss(w)@host/a.tar?X-Sig=abc&b=1 (twice)",
              "403 for url: https://***@host/a.tar?*** (twice)"},
             {"cloning https://tok3n@host/x failed", "cloning https://***@host/x failed"},
             {"Max retries exceeded with url: /v1/x?code=abc (Caused by)",
              "Max retries exceeded with url: /v1/x?*** (Caused by)"},
             {"POST https://hooks.example/T0/abc gave 500",
              "POST https://hooks.example/*** gave 500"},
             {"Invalid token hf_abcdefghijklmnop, sorry", "Invalid token ***, sorry"},
             {"login(user='me', password='a b', n=3)", "login(user='me', password='***', n=3)"},
             {"{'api_key': 'abc', 'lr': 1}", "{'api_key': '***', 'lr': 1}"},
             {"host=db password=abc port=5", "host=db password=*** port=5"},
             {"Authorization: Basic bWU6cHc\nnext", "Authorization: ***\nnext"},
             {"HTTP_AUTHORIZATION: Basic bWU6cHc", "HTTP_AUTHORIZATION: ***"},
             {"sent Bearer 'abc' to it", "sent Bearer '***' to it"},
             {"sent Bearer  abc", "sent Bearer  ***"},
             {"sent Bearer abc to it", "sent Bearer *** to it"},
             {"the id kQzXbWnRtYpLmVcJhGfDs is bad", "the id *** is bad"},
             {"Missing key: layers.0.weight in Qwen2ForSequenceClassification. Why?", ""},
             {"mat1 (4x3) and mat2 (5x1); max_tokens=512; see https://pytorch.org/docs#x", ""},
             {"CUDA out of memory. Tried to allocate 20.00 MiB", ""}}) {
    EXPECT_EQ(WithoutSecrets(given), shown.empty() ? given : shown);
  }
}

TEST(WithoutSecrets, MasksTheValuesOfSecretOptionsAndVariablesWhereverTheyStand) {
  const std::vector<std::string> values = SecretValues(
      {"train.py", "-p", "hunter2", "--name", "first"},
      {"HF_TOKEN=plainword", "SERVE_AUTH=me:sesame", "PWD=/work", "USE_AUTH=true", "USER=first"});
  EXPECT_EQ(WithoutSecrets("first: hunter2, plainword and sesame are not true in /work", values),
            "first: ***, *** and *** are not true in /work");
}

TEST(WithoutSecrets, TakesAnyText) {
  const std::array pieces = {"://", "@",   ":",    "=", "?",      "/",  "\"", "'",
                             " ",   "key", "hook", "a", "Bearer", "\n", "-p", "-"};
  std::mt19937 random(1);
  for (int i = 0; i < 20'000; ++i) {
    std::string text;
    for (auto count = random() % 12; count > 0; --count) text += pieces[random() % pieces.size()];
    const std::string shown = WithShortPaths(WithoutSecrets(text + " https://me:sesame@host"));
    ASSERT_EQ(shown.find("sesame"), shown.npos) << text;
    ASSERT_EQ(MarkedArguments(Command(text + " sesame")).find("sesame"), shown.npos) << text;
  }
}

TEST(Paths, BeginAtThePackageOrTheWorkingFolder) {
  const std::string here = std::filesystem::current_path();
  for (const auto& [given, shown] :
       Cases{{"in " + here + "/src/model.py:12", "in src/model.py:12"},
             {"(/home/me/env/lib/python3.13/site-packages/torch/nn/x.py)", "(torch/nn/x.py)"},
             {"/usr/lib/python3.12/threading.py", "threading.py"},
             {"No such file: '/home/me/my data/shard 7.bin'", "No such file: '.../shard 7.bin'"},
             {"dir=/home/me/runs/ and more", "dir=.../runs/ and more"},
             {"3 / 4 of a/b/c at https://host/a/b or /metrics", ""}}) {
    EXPECT_EQ(WithShortPaths(given), shown.empty() ? given : shown);
  }
}

}  // namespace
}  // namespace steptare::internal
