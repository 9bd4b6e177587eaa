#include "examples/demo_flags.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <array>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace demo {
namespace {

// The tenth that is kept for eval must hold a window.
constexpr std::size_t kShortestText = 1000;
constexpr std::size_t kLongestText = std::size_t{1} << 30;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

[[noreturn]] void RefuseFile(const std::string& action, const std::string& path) {
  const std::string cause = std::generic_category().message(errno);
  throw std::invalid_argument("cannot " + action + " '" + path + "': " + cause);
}

// Of a very large file, the start is plenty.
std::string ReadText(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) RefuseFile("read", path);
  std::string text;
  std::array<char, 65536> block{};
  while (text.size() < kLongestText && std::feof(file.get()) == 0) {
    text.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (std::ferror(file.get()) != 0) RefuseFile("read", path);
  }
  if (text.size() < kShortestText) {
    throw std::invalid_argument(
        "'" + path + "' is " +
        (text.empty() ? "empty" : "too short, at " + std::to_string(text.size()) + " bytes") +
        ": give a file of at least " + std::to_string(kShortestText) + " bytes");
  }
  return text;
}

// Better found out now than after the training. Appending leaves an existing file as it is.
void CheckWritable(const std::string& path) {
  const bool existed = access(path.c_str(), F_OK) == 0;
  if (!File(std::fopen(path.c_str(), "ab"))) RefuseFile("write", path);
  if (!existed) std::remove(path.c_str());
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    if (mkdtemp(path_.data()) == nullptr) RefuseFile("create", path_);
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  const std::string& path() const { return path_; }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "steptare-demo-XXXXXX";
};

}  // namespace

void WriteFile(const std::string& path, const std::string& contents) {
  const File file(std::fopen(path.c_str(), "wb"));
  if (!file || std::fputs(contents.c_str(), file.get()) < 0 || std::fflush(file.get()) != 0) {
    RefuseFile("write", path);
  }
}

int WithFlags(int argc, char** argv, void (*main)(const Flags&)) {
  Flags flags;
  std::string data;
  CLI::App app("Trains a byte-level language model in TorchScript and serves its metrics.",
               "./dev demo");
  app.add_option("--steps", flags.steps, "Training steps")
      ->check(CLI::Range(1, 1'000'000'000))
      ->capture_default_str();
  const CLI::Option* has_data =
      app.add_option("--data", data, "The file to learn; by default Steptare's manual")
          ->type_name("FILE");
  app.add_option("--serve", flags.serve, "Where to serve /metrics: HOST:PORT, or a port")
      ->type_name("ADDR")
      ->envname("STEPTARE_SERVE")
      ->capture_default_str();
  app.add_option("--hold", flags.hold, "Keep serving for this long after the end")
      ->type_name("SECONDS");
  app.add_option("--json", flags.json, "Write the summary here")->type_name("FILE");
  app.add_option("--log-dir", flags.log_dir, "Write the log that `steptare report` reads here")
      ->type_name("DIR")
      ->envname("STEPTARE_LOG_DIR");
  CLI::Option* has_checkpoint =
      app.add_option("--checkpoint", flags.checkpoint,
                     "Save here every 100 steps; by default in a folder that is removed at the end")
          ->type_name("FILE");
  app.add_flag("--resume", flags.resume, "Go on from the checkpoint, up to step --steps")
      ->needs(has_checkpoint);
  app.add_option("--hang-at", flags.hang_at,
                 "Hang in this step, to see a stall: set STEPTARE_STALL_AFTER=5")
      ->type_name("STEP");
  try {
    app.parse(argc, argv);
    if (!(flags.hold >= 0 && flags.hold <= 1e9)) {
      throw std::invalid_argument("--hold is " + std::to_string(flags.hold) +
                                  ": give seconds, from 0 to 1e9");
    }
    flags.text = has_data->empty() ? BuiltInText() : ReadText(data);
    if (!flags.json.empty()) CheckWritable(flags.json);
    const TemporaryFolder folder;
    if (has_checkpoint->empty()) flags.checkpoint = folder.path() + "/checkpoint.pt";
    if (!flags.resume) {
      std::error_code ignored;
      std::filesystem::create_directories(std::filesystem::path(flags.checkpoint).parent_path(),
                                          ignored);
      CheckWritable(flags.checkpoint);
    }
    main(flags);
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::invalid_argument& error) {
    std::cerr << "demo: " << error.what() << '\n';
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "demo: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace demo
