// The three forms of `steptare report`. Pure functions.
#pragma once

#include <string>
#include <vector>

#include "metrics/findings/job_figures.h"
#include "metrics/snapshot/table.h"

namespace steptare::reports {

std::string TextReport(const JobFigures& job);

// The summary keys. Several attempts or ranks add keys of their own.
std::string JsonReport(const JobFigures& job);

// One page that needs no other file, script or request.
std::string HtmlReport(const JobFigures& job);

// Tables that the text and the page share, with a heading row; empty if there is nothing to list.
std::vector<Row> AttemptRows(const JobFigures& job);
// The last column is free text: function and reason.
std::vector<Row> CompileRows(const JobFigures& job);
// The times and rates, then the ranks of each attempt.
std::string AccountText(const JobFigures& job);

}  // namespace steptare::reports
