// `steptare serve`: the page, the metrics and the list of all runs in some folders.
#pragma once

#include <string>
#include <vector>

#include "cli/choose_run.h"

namespace steptare::internal {

struct ServeOptions {
  std::string listen = "127.0.0.1:19470";
  std::optional<std::string> webhook;
};

// Serves the runs in the folders `places` until SIGINT or SIGTERM. Throws std::exception for bad
// options.
void Serve(const std::vector<std::string>& places, const ServeOptions& options, const Warn& say);

// As typed. Throws std::invalid_argument for what is no folder.
std::vector<std::filesystem::path> FoldersOf(const std::vector<std::string>& names);

}  // namespace steptare::internal
