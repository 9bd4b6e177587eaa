// The world view for people to read. Pure functions.
#pragma once

#include <string>

#include "steptare/world_view.h"

namespace steptare {

// Which ranks are not reporting, which lag, and the time that they lost to each other.
std::string RanksTable(const WorldView& world);

// The job's table of times and rates, then RanksTable.
std::string WorldTable(const WorldView& world);

}  // namespace steptare
