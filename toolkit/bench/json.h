// What a rank hands to the process that started it, as JSON. Pure functions. BenchReport::Json is
// defined with them, so that one file pays for the JSON library.
#pragma once

#include <string>
#include <variant>

#include "toolkit/bench/measure.h"

namespace steptare::internal {

using RankOutcome = std::variant<RankResult, BenchFailure>;

std::string ToJson(const RankOutcome& outcome);
// Throws for text that ToJson did not write.
RankOutcome OutcomeFromJson(const std::string& text);

}  // namespace steptare::internal
