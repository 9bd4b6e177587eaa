#include "trainer/stacks/unwinder.h"

#include <algorithm>

#include "base/process/environment.h"
#include "base/process/proc.h"
#include "base/text/format.h"
#include "base/text/text.h"

namespace steptare::internal {

bool Unwinder::IsInLibc(Address code) {
  const Binary* binary = binaries_.At(code);
  // Before glibc 2.34 the files have a version in their names, and threads have one of their own.
  return binary != nullptr &&
         std::ranges::any_of(std::array{"/libc.", "/libc-", "/libpthread"}, [&](const char* name) {
           return binary->path().find(name) != std::string::npos;
         });
}

Unwound Unwinder::Unwind(pid_t thread) {
  constexpr int kUnwindTries = 4;
  const std::string task = Format("{}/task/{}", ProcOf(memory_.process()), thread);
  // "NUMBER ARGUMENTS... STACK_POINTER PROGRAM_COUNTER", or "running"; and how long it has run.
  const auto state = [&] {
    return std::pair(TextOfFile(task + "/syscall"), TextOfFile(task + "/schedstat"));
  };
  for (int i = 0; i < kUnwindTries; ++i) {
    const auto before = state();
    if (before.first.empty()) return {.gap = "the system does not tell where the thread stands"};
    const std::vector<std::string_view> words = Words(Words(before.first, '\n').front());
    if (words.size() < 3) continue;
    const auto number = [](std::string_view word) {
      return ParseNumber<Address>(word.substr(word.find('x') + 1), 16).value_or(0);
    };
    Unwound unwound = UnwindFrom(number(words.end()[-2]), number(words.back()));
    if (state() == before) return unwound;
  }
  return {.gap = "the thread is running"};
}

}  // namespace steptare::internal
