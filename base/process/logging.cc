#include "steptare/logging.h"

#include <spdlog/details/null_mutex.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "base/process/standard_error.h"
#include "base/text/wording.h"

namespace steptare {
namespace {

constexpr std::array<std::string_view, 5> kLevelNames = {"debug", "info", "warning", "error",
                                                         "off"};
constexpr std::array kSpdlogLevels = {spdlog::level::debug, spdlog::level::info,
                                      spdlog::level::warn, spdlog::level::err, spdlog::level::off};

// Replaced handlers stay on this list, since another thread may be inside one.
struct Handler {
  std::function<void(LogLevel, std::string_view)> call;
  const Handler* replaced = nullptr;
};
std::atomic<const Handler*> current_handler{nullptr};

constexpr int kUnset = -1;
std::atomic<int> current_level{kUnset};

class LineSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    WriteLine({line.data(), line.size() - 1});
  }
  void flush_() override {}
};

LogLevel CurrentLevel() {
  int unset = kUnset;
  if (current_level.compare_exchange_strong(unset, static_cast<int>(LogLevel::kInfo))) {
    const char* name = std::getenv("STEPTARE_LOG_LEVEL");
    try {
      if (name != nullptr && *name != '\0') SetLogLevel(ParseLogLevel(name));
    } catch (const std::invalid_argument& error) {
      Log(LogLevel::kWarning, std::string("STEPTARE_LOG_LEVEL: ") + error.what());
    }
  }
  return static_cast<LogLevel>(current_level.load());
}

}  // namespace

LogLevel ParseLogLevel(std::string_view name) {
  for (std::size_t i = 0; i < kLevelNames.size(); ++i) {
    if (name == kLevelNames[i]) return static_cast<LogLevel>(i);
  }
  throw std::invalid_argument("'" + Printable(name) +
                              "' is not a log level: use debug, info, warning, error or off");
}

void SetLogLevel(LogLevel level) { current_level = static_cast<int>(level); }

void SetLogHandler(std::function<void(LogLevel, std::string_view)> handler) {
  auto* added = new Handler{std::move(handler), current_handler};
  while (!current_handler.compare_exchange_weak(added->replaced, added)) {
  }
}

void LogLines(LogLevel level, std::string_view text) noexcept {
  try {
    if (text.empty() || level < CurrentLevel() || level == LogLevel::kOff) return;
    std::string lines = internal::PrintableLines(text);
    lines.pop_back();
    const Handler* handler = current_handler;
    handler != nullptr && handler->call ? handler->call(level, lines) : WriteLine(lines);
  } catch (...) {
    // Ignored, as in Log.
  }
}

void Log(LogLevel level, std::string_view message) noexcept {
  try {
    if (level < CurrentLevel() || level == LogLevel::kOff) return;
    const std::string line = Printable(message);
    if (const Handler* handler = current_handler; handler != nullptr && handler->call) {
      handler->call(level, line);
      return;
    }
    // Messages are rare. A logger for each has no lock for a fork to leave held, and no static
    // for exit to destroy under a running thread.
    spdlog::logger logger("steptare", std::make_shared<LineSink>());
    logger.set_level(spdlog::level::debug);
    logger.set_pattern("[%n] [%l] %v");
    logger.log(kSpdlogLevels[static_cast<std::size_t>(level)], spdlog::string_view_t(line));
  } catch (...) {
    // A fault in reporting a fault is ignored: there is nowhere left to tell it.
  }
}

}  // namespace steptare
