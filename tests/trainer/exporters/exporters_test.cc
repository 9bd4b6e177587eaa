#include "steptare/exporters.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>
#include <sstream>

#include "steptare/textfile.h"
#include "tests/support/full_disk.h"
#include "tests/support/manual_run.h"

namespace steptare {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

std::string Read(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

// A port on loopback that refuses connections or, once it listens, takes them and never answers.
class DeadPort {
 public:
  DeadPort() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    EXPECT_EQ(bind(socket_, reinterpret_cast<sockaddr*>(&address), size), 0);
    getsockname(socket_, reinterpret_cast<sockaddr*>(&address), &size);
    address_ = "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  }
  ~DeadPort() { close(socket_); }

  void Listen() const { listen(socket_, 16); }
  const std::string& address() const { return address_; }

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
  std::string address_;
};

class Exporting : public testing::Test {
 protected:
  Exporting() {
    std::string name = testing::TempDir() + "/exporters-XXXXXX";
    folder = mkdtemp(name.data());
    Set("no_proxy", "*");
  }
  ~Exporting() override {
    for (const char* name : variables_) unsetenv(name);
    fs::remove_all(folder);
  }

  void Set(const char* name, const std::string& value) {
    setenv(name, value.c_str(), 1);
    variables_.push_back(name);
  }

  std::set<std::string> Files() const {
    std::set<std::string> names;
    for (const auto& entry : fs::recursive_directory_iterator(folder)) {
      if (!entry.is_directory()) names.insert(entry.path().lexically_relative(folder));
    }
    return names;
  }

  fs::path folder;

 private:
  std::vector<const char*> variables_;
};

TEST_F(Exporting, TheVariablesAloneStartEachExporter) {
  Set("STEPTARE_SERVE", "0");
  Set("STEPTARE_TEXTFILE", folder / "text");
  Set("STEPTARE_LOG_DIR", folder / "log");
  test::ManualRun job({.name = "digits"});
  const Exporters exporters(job.run);
  job.run.Finish();
  EXPECT_THAT(exporters.address(), testing::StartsWith("127.0.0.1:"));
  EXPECT_THAT(Files(), ElementsAre(testing::MatchesRegex("log/.*jsonl"),
                                   "text/steptare-digits.rank-0.prom"));
  EXPECT_EQ(Read(folder / "text/steptare-digits.rank-0.prom"), job.run.MetricsText());
}

TEST_F(Exporting, TheCodeWinsAndAnEmptyStringSwitchesOff) {
  Set("STEPTARE_SERVE", "rubbish");
  Set("STEPTARE_PUSH", "rubbish here");
  Set("STEPTARE_PUSH_TIMEOUT", "rubbish");
  Set("STEPTARE_LOG_DIR", folder);
  Set("STEPTARE_TEXTFILE", folder / "variable.prom");
  Set("STEPTARE_TEXTFILE_DELETE", "1");
  test::ManualRun job;
  const Exporters exporters(job.run, {.serve = "",
                                      .log_dir = "",
                                      .push = "",
                                      .textfile = folder / "code.prom",
                                      .textfile_delete = false});
  job.run.Finish();
  EXPECT_EQ(exporters.address(), "");
  EXPECT_THAT(Files(), ElementsAre("code.prom"));
}

TEST_F(Exporting, ABadVariableIsNamedAndNothingStarts) {
  const DeadPort gateway;
  for (const auto& [name, value] : {std::pair{"STEPTARE_SERVE", "here"},
                                    {"STEPTARE_SERVE_AUTH", "me"},
                                    {"STEPTARE_PUSH", "9091"},
                                    {"STEPTARE_PUSH_INTERVAL", "5s"},
                                    {"STEPTARE_PUSH_TIMEOUT", "0"},
                                    {"STEPTARE_PUSH_TIMEOUT", "nan"},
                                    {"STEPTARE_PUSH_DELETE", "maybe"},
                                    {"STEPTARE_TEXTFILE_INTERVAL", "1e99"}}) {
    Set("STEPTARE_SERVE", "0");
    Set("STEPTARE_PUSH", gateway.address());
    Set(name, value);
    {
      test::ManualRun job;
      EXPECT_THAT([&] { Exporters(job.run, {.log_dir = folder, .textfile = folder}); },
                  ThrowsMessage<std::invalid_argument>(HasSubstr(name)));
    }
    Set(name, "");
  }
  EXPECT_THAT(Files(), IsEmpty());
}

TEST_F(Exporting, ABadOptionIsNamed) {
  test::ManualRun job;
  EXPECT_THAT([&] { Exporters(job.run, {.textfile = folder, .textfile_interval = -1s}); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("textfile_interval is '-1'")));
}

TEST_F(Exporting, AGatewayThatIsDownIsCountedAndLoggedOnce) {
  const DeadPort gateway;
  test::ManualRun job;
  const Exporters exporters(job.run, {.push = "me:hunter2@" + gateway.address()});
  job.run.Finish();
  EXPECT_GE(job.Errors(ErrorKind::kPush), 1);
  EXPECT_THAT(job.log.lines(),
              ElementsAre(HasSubstr("the push to http://" + gateway.address() + " failed")));
}

TEST_F(Exporting, AGatewayThatHangsHoldsUpNeitherTheLoopNorTheOtherExporters) {
  const DeadPort gateway;
  gateway.Listen();
  test::ManualRun job;
  const Exporters exporters(
      job.run, {.push = gateway.address(), .textfile = folder / "a.prom", .push_timeout = 500ms});
  for ([[maybe_unused]] const int batch : job.run.Loop("train", job.Fetches(4, 0.5))) {
    job.run.Add({.samples = 10});
  }
  job.run.Finish();
  EXPECT_GE(job.Errors(ErrorKind::kPush), 1);
  EXPECT_THAT(Read(folder / "a.prom"),
              testing::ContainsRegex("steptare_samples_total[^ ]*train[^ ]* 40\n"));
}

TEST_F(Exporting, ATextFileIsReadableByOthersAndGoesAtTheEndIfAsked) {
  test::ManualRun job;
  Textfile file(folder / "a.prom", {.delete_at_end = true});
  const mode_t before = umask(077);
  file.Export(job.run.Snapshot(), {});
  umask(before);
  EXPECT_EQ(fs::status(folder / "a.prom").permissions(), fs::perms{0644});
  job.run.Finish();
  file.Export(job.run.Snapshot(), {});
  EXPECT_THAT(Files(), IsEmpty());
}

TEST_F(Exporting, EachRunAndRankHasItsOwnFileInTheFolder) {
  const Textfile file(folder);
  EXPECT_EQ(file.File({.run = "../a b%", .rank = 2}),
            folder / "steptare-..%2Fa%20b%25.rank-2.prom");
  const fs::path longest = file.File({.run = std::string(200, '/') + "a"});
  EXPECT_LE(longest.filename().string().size(), 255);
  EXPECT_NE(longest, file.File({.run = std::string(200, '/') + "b"}));
  EXPECT_EQ(Textfile(folder / "a.prom").File({.rank = 1, .world_size = 2}),
            folder / "a.rank-1.prom");
}

TEST_F(Exporting, ARelativePathIsFixedAtTheStart) {
  EXPECT_EQ(Textfile("a.prom").File({}), fs::current_path() / "a.prom");
}

TEST_F(Exporting, AWriteThatRunsOutOfRoomLeavesTheVersionBefore) {
  test::ManualRun job;
  Textfile file(folder / "a.prom");
  file.Export(job.run.Snapshot(), {});
  const std::string before = Read(folder / "a.prom");
  job.Pass(1);

  std::string fault;
  try {
    const test::FullDisk full(100);
    file.Export(job.run.Snapshot(), {});
  } catch (const std::system_error& error) {
    fault = error.what();
  }

  EXPECT_THAT(fault, HasSubstr("a.prom: File too large"));
  EXPECT_THAT(Files(), ElementsAre("a.prom"));
  EXPECT_EQ(Read(folder / "a.prom"), before);
}

TEST_F(Exporting, AFolderThatCannotBeMadeIsCounted) {
  std::ofstream(folder / "taken") << "a file";
  test::ManualRun job;
  const Exporters exporters(job.run, {.textfile = folder / "taken" / "text"});
  job.run.Finish();
  EXPECT_GE(job.Errors(ErrorKind::kTextfile), 1);
  EXPECT_THAT(job.log.lines(), Contains(HasSubstr("Not a directory")));
}

}  // namespace
}  // namespace steptare
