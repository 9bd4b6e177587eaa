// `steptare report` and `explain` as text and JSON. Pure functions.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "job/job.h"
#include "views/table.h"

namespace steptare::internal {

std::string TextReport(const Job& job);

// The summary keys. Several attempts or ranks, and an end other than finishing, add keys.
std::string JsonReport(const Job& job);

// What a process prints at its end: the account, and the first findings.
std::string ClosingText(const Job& job);

std::string Explanation(const Job& job, bool json);

// Tables that the text and the page share, with a heading row; empty if there is nothing to list.
std::vector<Row> AttemptRows(const Job& job);
std::vector<Row> SlowestRows(const Job& job);
// The last column is free text: function and reason.
std::vector<Row> CompileRows(const Job& job);
// A title and a text for each place at which ranks stalled, that of the fewest first.
std::vector<std::pair<std::string, std::string>> Stacks(const Job& job);
// The answer, the times and rates, then the ranks of each attempt.
std::string AccountText(const Job& job);

}  // namespace steptare::internal
