// Redirects calls between loaded libraries, by rewriting their global offset tables.
// One thread at a time.
#pragma once

#include <span>

namespace steptare::internal {

struct Redirect {
  const char* symbol;  // Mangled.
  void* original;
  void* wrapper;
};

// The address of `symbol` in the loaded library whose file name starts with `library`, or null.
void* FindLoadedSymbol(const char* library, const char* symbol);

// Points every slot for these symbols at its wrapper. False if a symbol has no slot, or the host
// forbids the write; what was changed then stays, for Restore.
bool Patch(std::span<const Redirect> redirects);

// Points the slots that hold a wrapper at its original again.
void Restore(std::span<const Redirect> redirects);

}  // namespace steptare::internal
