#ifdef __x86_64__
#include <libunwind.h>

#include <cstring>

#include "trainer/stacks/processor.h"

namespace steptare::internal::processor {

const char* const kUnwindLibrary = "libunwind-x86_64.so.8";
const int kFramePointer = UNW_X86_64_RBP;
const std::array<Address, 2> kFramePointerBelowReturn = {8, 24};  // The second is libffi's.

// The prologue makes room for the locals with `sub $N, %rsp`. They lie below the frame pointer, and
// may hold return addresses of earlier calls.
Address LowestFramePointer(Pages& code, Address function, Address stack_pointer) {
  using Prologue = std::array<unsigned char, 64>;
  const Prologue bytes = code.Read<Prologue>(function).value_or(Prologue{});
  for (std::size_t at = 0; at + 7 <= bytes.size(); ++at) {
    if (bytes[at] != 0x48 || bytes[at + 2] != 0xEC) continue;
    std::uint32_t wide = 0;
    std::memcpy(&wide, &bytes[at + 3], sizeof(wide));
    if (bytes[at + 1] == 0x81) return stack_pointer + wide;
    if (bytes[at + 1] == 0x83) return stack_pointer + bytes[at + 3];
  }
  return stack_pointer;
}

bool FollowsCall(Pages& code, Address return_address) {
  const auto before = [&](int bytes) {
    return code.Read<unsigned char>(return_address - bytes).value_or(0);
  };
  // A direct call takes five bytes. One through a register or memory takes two to seven.
  bool is_call = before(5) == 0xE8;
  for (const int length : {2, 3, 4, 6, 7})
    is_call = is_call || (before(length) == 0xFF && (before(length - 1) >> 3 & 7) == 2);
  return is_call;
}

}  // namespace steptare::internal::processor
#endif
