// What unwinding a blocked thread needs to know of the processor. Each has a file of its own.
//
// The kernel tells only such a thread's stack pointer and program counter. A function that keeps a
// frame pointer can be unwound only with that register too, so its value has to be found again.
#pragma once

#include "trainer/stacks/memory.h"

namespace steptare::internal::processor {

// The file of libunwind that unwinds other threads, and its number for the frame pointer.
extern const char* const kUnwindLibrary;
extern const int kFramePointer;
// How far below its function's return address it may point, the likeliest first.
extern const std::array<Address, 2> kFramePointerBelowReturn;

// The lowest value that the frame pointer can have in the function that begins at `function`.
Address LowestFramePointer(Pages& code, Address function, Address stack_pointer);

// Whether the instruction before `return_address` is a call.
bool FollowsCall(Pages& code, Address return_address);

}  // namespace steptare::internal::processor
