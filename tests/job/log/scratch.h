// A folder for one test's logs, and what they hold.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "job/log/reading/log_reader.h"

namespace steptare::test {

struct LogContents {
  internal::LogHeader header;
  std::vector<internal::TareRecord> tare;
  int snapshots = 0;
  Snapshot last;
};

class Scratch {
 public:
  Scratch() {
    std::string pattern = testing::TempDir() + "steptare-XXXXXX";
    folder = mkdtemp(pattern.data());
  }
  ~Scratch() { std::filesystem::remove_all(folder); }

  std::vector<std::filesystem::path> Files() const {
    std::vector<std::filesystem::path> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (entry.is_regular_file()) files.push_back(entry.path());
    }
    return files;
  }

  // The one log in the folder, which must read without a warning.
  LogContents Read() const {
    const internal::LogOutline log =
        internal::ReadOutline(internal::ExtentsOf(Files().at(0)).at(0));
    internal::LogReader reader(log, [](const std::string& warning) { ADD_FAILURE() << warning; });
    LogContents contents{log.header};
    using Record = internal::LogReader::Record;
    for (Record record; (record = reader.Next()) != Record::kNone;) {
      if (record == Record::kTare) contents.tare.push_back(reader.tare());
      if (record == Record::kSnapshot) ++contents.snapshots;
    }
    contents.last = reader.snapshot();
    return contents;
  }

  std::filesystem::path folder;
};

inline std::string TextOf(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

// A run that has spent all its time in the steps of `train`.
inline Snapshot SnapshotAt(Duration wall, bool finished = false) {
  Snapshot snapshot{.identity = {.run = "digits"}, .wall = wall, .finished = finished};
  snapshot.prefixes = {{.name = "none"}, {.name = "train", .gross = wall}};
  snapshot.prefixes[1].time[Category::kStep] = wall;
  return snapshot;
}

}  // namespace steptare::test
