// Finds the logs in files and folders, and tells whose writers live.
#pragma once

#include <filesystem>
#include <vector>

#include "job/log/reading/log_reader.h"

namespace steptare::internal {

// The *.jsonl and *.jsonl.gz in a folder and in those below it that are neither hidden nor links,
// in order. Throws BadLog if the folder itself cannot be read, and tells `unreadable` of any below
// it.
using Unreadable =
    std::function<void(const std::filesystem::path& folder, const std::string& fault)>;
std::vector<std::string> LogFilesIn(const std::filesystem::path& folder,
                                    const Unreadable& unreadable);

// Makes one log of the parts that a writer left. A part that is named twice, or was copied, counts
// once: the copy that reaches furthest. Logs that were superseded are left out, unless they
// started workers.
std::vector<LogOutline> WholeLogs(std::vector<LogOutline> found, const Warn& warn);

// The logs that `paths` name. A folder's file with a bad header is skipped with a warning. Throws
// BadLog, also for none. If all were superseded, they are taken all the same.
std::vector<LogOutline> FindLogs(const std::vector<std::filesystem::path>& paths, const Warn& warn);

enum class Writer { kUnknown, kAlive, kStopped, kGone };

// By the log's lock and, on the writer's own host, its process.
Writer WriterOf(const LogOutline& log);

}  // namespace steptare::internal
