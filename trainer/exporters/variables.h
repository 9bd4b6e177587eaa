// A setting from the code, or else from its environment variable. A variable that is empty counts
// as unset, and a bad one throws std::invalid_argument with its name.
#pragma once

#include <optional>
#include <string>

#include "steptare/clock.h"

namespace steptare::internal {

std::optional<std::string> TextSetting(const std::optional<std::string>& given,
                                       const char* variable);

// From 1, true, yes or on, and 0, false, no or off, in any case.
std::optional<bool> FlagSetting(std::optional<bool> given, const char* variable);

// From seconds. Whichever its source, it must be from a millisecond to a day.
std::optional<Duration> DurationSetting(std::optional<Duration> given, const char* variable);

}  // namespace steptare::internal
