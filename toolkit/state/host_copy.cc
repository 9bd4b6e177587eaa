#include "toolkit/state/host_copy.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace steptare {
namespace {

const pid_t kLoadedIn = getpid();

// Writes past the cache. An ordinary store first reads the line that it replaces, and evicts the
// job's own data for bytes that only the disk will want.
void Stream(char* to, const char* from, size_t bytes) {
#ifdef __SSE2__
  constexpr size_t kLine = 64;
  constexpr size_t kAhead = 1024;
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % kLine);
  std::memcpy(to, from, head);
  to += head, from += head, bytes -= head;
  for (; bytes >= kLine; to += kLine, from += kLine, bytes -= kLine) {
    __builtin_prefetch(from + std::min(bytes, kAhead));  // The processor's own stops at each page.
    for (size_t i = 0; i < kLine / sizeof(__m128i); ++i) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + i));
    }
  }
#endif
  std::memcpy(to, from, bytes);
}

}  // namespace

bool HostCopy::HasThreadPool() { return getpid() == kLoadedIn; }

void HostCopy::Add(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  ranges_.push_back(
      {static_cast<char*>(to), static_cast<const char*>(from), this->bytes() + bytes});
}

void HostCopy::Run(size_t begin, size_t end) const {
  const auto first = std::ranges::upper_bound(ranges_, begin, {}, &Range::end);
  for (size_t i = first - ranges_.begin(); begin < end; ++i) {
    const size_t skipped = begin - (i == 0 ? 0 : ranges_[i - 1].end);
    const size_t count = std::min(end, ranges_[i].end) - begin;
    // The processor cannot guess where the next range lies.
    if (i + 1 < ranges_.size()) __builtin_prefetch(ranges_[i + 1].from);
    Stream(ranges_[i].to + skipped, ranges_[i].from + skipped, count);
    begin += count;
  }
#ifdef __SSE2__
  _mm_sfence();
#endif
}

}  // namespace steptare
