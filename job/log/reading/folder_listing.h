// The files of one folder whose names fit, for a process that is part of the job. While the folder
// does not change, a call costs next to nothing. One thread at a time.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace steptare::internal {

class FolderListing {
 public:
  FolderListing(std::filesystem::path folder, std::function<bool(std::string_view)> fits)
      : folder_(std::move(folder)), fits_(std::move(fits)) {}

  const std::vector<std::string>& Now(bool afresh = false) {
    std::error_code error;
    // The folder may hold many other logs. Its time is coarse, so it is listed a few times more.
    const auto changed = std::filesystem::last_write_time(folder_, error);
    calls_unchanged_ = std::exchange(changed_, changed) == changed ? calls_unchanged_ + 1 : 0;
    if (calls_unchanged_ > 3 && calls_unchanged_ % 30 != 0 && !afresh) return files_;
    files_.clear();
    for (const auto& entry : std::filesystem::directory_iterator(folder_, error)) {
      if (fits_(entry.path().filename().native())) files_.push_back(entry.path());
    }
    return files_;
  }

 private:
  std::filesystem::path folder_;
  std::function<bool(std::string_view)> fits_;
  std::filesystem::file_time_type changed_;
  int calls_unchanged_ = 0;
  std::vector<std::string> files_;
};

}  // namespace steptare::internal
