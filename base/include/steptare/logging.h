// Steptare's messages. They go to standard error through a spdlog logger of our own, never the
// host's default one. The settings are the process's; any thread may call these, also after fork.
#pragma once

#include <functional>
#include <string_view>

namespace steptare {

enum class LogLevel { kDebug, kInfo, kWarning, kError, kOff };

// Takes debug, info, warning, error or off; throws std::invalid_argument for anything else.
LogLevel ParseLogLevel(std::string_view name);

// Until this is called the level is STEPTARE_LOG_LEVEL, or else info.
void SetLogLevel(LogLevel level);

// Sends messages to the host's own logger instead; an empty function restores standard error. The
// handler is called from several threads and kept until the process ends.
void SetLogHandler(std::function<void(LogLevel, std::string_view)> handler);

// Writes one line. Control characters in `message` are spelt out.
void Log(LogLevel level, std::string_view message) noexcept;

// The same for a table or a stack: its lines stay lines, and have no lead on standard error.
void LogLines(LogLevel level, std::string_view text) noexcept;

}  // namespace steptare
