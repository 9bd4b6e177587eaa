// Names for return addresses of this process.
#pragma once

#include <string>
#include <vector>

namespace steptare::internal {

struct Frame {
  std::string function;
  std::string file;  // Of the source where there is a line, else of the binary.
  int line = 0;
  bool in_program = false;  // In no library.
};

// With `lines` it asks addr2line, if there is one, about those in the program itself.
std::vector<Frame> NativeFrames(const std::vector<void*>& addresses, bool lines);

}  // namespace steptare::internal
