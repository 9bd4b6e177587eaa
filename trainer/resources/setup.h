// What a run is set up with, as far as C++ can tell. It never reads the environment.
#pragma once

#include <map>
#include <string>

namespace steptare::internal {

std::map<std::string, std::string> DescribeSetup();

// This host, with the GPUs that Slurm gave the job on it: see Snapshot::held.
std::map<std::string, double> HeldAtStart();

}  // namespace steptare::internal
