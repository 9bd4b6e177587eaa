// The source lines of a program's own code, from addr2line.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "trainer/stacks/frame.h"
#include "trainer/stacks/memory.h"

namespace steptare::internal {

// By ADDR2LINE or on PATH; empty if there is none. Only the first call reads the environment, which
// is safe only on a thread of the job's: it may be changing it.
const std::string& Addr2line();

// By the address in the file: the frames there, inlined ones first. What is unknown is left out.
std::map<Address, std::vector<Frame>> SourceLines(const std::string& program,
                                                  const std::vector<Address>& addresses);

// Without parameters and template arguments, which fill lines.
std::string ShortName(std::string_view function);

std::string Hex(Address number);

}  // namespace steptare::internal
