// What a run is set up with, as far as C++ can tell.
#pragma once

#include <map>
#include <string>

namespace steptare::internal {

// It never reads the environment.
std::map<std::string, std::string> DescribeSetup();

// This host, with the GPUs that Slurm gave the job on it: see Snapshot::held.
std::map<std::string, double> HeldAtStart();

}  // namespace steptare::internal
