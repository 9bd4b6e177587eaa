// The pages: docs/page.md. Pure functions, which escape all text that they are given.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/overview.h"

namespace steptare::internal {

// The default is the HTML report: one page that needs no other file, script or request.
struct PageOptions {
  std::string nonce;            // Of the script that refreshes it.
  std::optional<double> range;  // The latest so many seconds.
  std::string id;               // Of the run in the service's list.
};

std::string RunPage(const Job& figures, const PageOptions& options = {});

struct ListOptions {
  std::string nonce;
  std::string search;
  std::string sort;  // A column; with a leading minus, from the largest down.
  std::size_t page = 0;
};

// Without a column: the stalled first, then the running, and then the latest.
void SortRuns(std::vector<const Overview*>& runs, std::string_view by);

std::string ListPage(std::vector<const Overview*> runs, const ListOptions& options);

// Two runs laid over each other.
struct Listed {
  std::string id;
  Job figures;
};
std::string OverlayPage(const Listed& first, const Listed& second, const std::string& nonce);

std::string MessagePage(const std::string& title, const std::string& text,
                        const std::string& nonce);

}  // namespace steptare::internal
