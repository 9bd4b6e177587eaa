// A setting from the code, or else from its environment variable. Spaces and line ends around a
// variable's value are dropped. One that is empty counts as unset, and a bad one throws
// std::invalid_argument with its name.
#pragma once

#include <optional>
#include <string>

#include "steptare/clock.h"

namespace steptare::internal {

std::optional<std::string> TextSetting(const std::optional<std::string>& given,
                                       const char* variable);

// An address or a path; empty for none, which `off`, `false`, `no` and `none` mean too. In a path,
// `~` is the home folder.
std::string PlaceSetting(const std::optional<std::string>& given, const char* variable,
                         bool is_path);

// Where `steptare run` keeps its logs: steptare/runs under XDG_STATE_HOME. Empty without a home.
std::string DefaultLogFolder();

// Such as s3://bucket/runs.
bool IsRemote(std::string_view path);

// From 1, true, yes or on, and 0, false, no or off, in any case.
std::optional<bool> FlagSetting(std::optional<bool> given, const char* variable);

// From seconds. Whichever its source, it must be from a millisecond to a day.
std::optional<Duration> DurationSetting(std::optional<Duration> given, const char* variable);

// Whichever its source, it must be above zero and at most 1e9.
std::optional<double> AmountSetting(std::optional<double> given, const char* variable);

}  // namespace steptare::internal
