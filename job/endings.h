// How a job ended or where it hangs, in words. Pure functions.
#pragma once

#include <string>
#include <string_view>

#include "steptare/world_view.h"

namespace steptare::internal {

// The first line of such an event's text says where the loop stood. The stacks follow.
inline constexpr std::string_view kStallEvent = "stall";
inline constexpr std::string_view kStallEndEvent = "stall_end";
// The run ended badly in the stall, or as a result of it.
inline constexpr std::string_view kStallFatalEvent = "stall_fatal";

// Such as " (RuntimeError: out of memory)". Empty if no cause is known.
std::string CauseText(const std::string& cause, const std::string& message);
// Such as "failed (RuntimeError: out of memory)".
std::string OutcomeText(Outcome outcome, const std::string& cause, const std::string& message);

// Such as "in data_wait of train at loader.py:88".
std::string PlaceText(const Wait& wait);

// A sentence on the stall that lasts, which names the odd rank if there is one. Else empty.
std::string StallText(const Snapshot& job);
// Such as "rank 3 is in data_wait at loader.py:88; 7 ranks wait in all_reduce". Else empty.
std::string StalledRanksText(const WorldView& world);

// Such as "ranks 2-5, 9".
std::string RanksText(const std::vector<int>& ranks);

}  // namespace steptare::internal
