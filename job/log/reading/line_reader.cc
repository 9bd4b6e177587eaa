#include "job/log/reading/line_reader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/text/format.h"

namespace steptare::internal {
namespace {

// With Ctrl-Z, the end of a file to some Windows programs.
constexpr std::string_view kBlank = " \t\r\n\x1a";

}  // namespace

LineReader::LineReader(Extent extent, std::size_t block)
    : extent_(std::move(extent)), block_(block) {
  if (Fill()) ReadStart();
}

void LineReader::ReadStart() {
  const std::string_view start(buffer_.data(), end_);
  if (start.starts_with("\x1F\x8B") || start.starts_with("PK\3\4") ||
      start.starts_with("\x28\xB5\x2F\xFD")) {
    Fail("the file is compressed, and not by gzip alone: unpack it first");
  }
  while (start.substr(begin_).starts_with("\xEF\xBB\xBF")) begin_ += 3;
  if (start.find('\n') == start.npos && start.find("\r{") != start.npos) line_end_ = '\r';
}

bool LineReader::Fill() {
  if (offset_ >= extent_.size) return false;
  end_ -= begin_;
  std::memmove(buffer_.data(), buffer_.data() + std::exchange(begin_, 0), end_);
  // A long line doubles the buffer, so that finding its end takes linear time.
  const std::size_t wanted = std::min<std::size_t>(std::max(block_, end_), extent_.size - offset_);
  buffer_.resize(end_ + wanted + kPadding);
  const std::size_t got = extent_.Read(buffer_.data() + end_, wanted, offset_);
  offset_ += static_cast<std::int64_t>(got);
  end_ += got;
  return got > 0;
}

std::optional<std::string_view> LineReader::Next() {
  while (true) {
    const std::string_view unread(buffer_.data() + begin_, end_ - begin_);
    const std::size_t length = std::min(unread.find(line_end_), unread.size());
    const bool terminated = length < unread.size();
    if (length > kMaxLineBytes) {
      ++number_;
      Fail("the line is longer than the limit of 4 MiB, which no record reaches");
    }
    if (!terminated && Fill()) continue;
    if (!terminated && following_) {
      // The writer takes a torn line back when its disk is full.
      offset_ -= std::ssize(unread);
      begin_ = end_ = 0;
      buffer_ = std::string();
    }
    if (begin_ == end_) return std::nullopt;
    const std::string_view line(buffer_.data() + begin_, length);
    begin_ += length + (terminated ? 1 : 0);
    ++number_;
    const std::size_t first = line.find_first_not_of(kBlank);
    if (first == line.npos) continue;
    terminated_ = terminated;
    return line.substr(first, line.find_last_not_of(kBlank) + 1 - first);
  }
}

void LineReader::SkipTo(std::int64_t offset) {
  offset_ = offset;
  begin_ = end_ = 0;
  Next();
}

std::string LineReader::Place() const {
  return Format("{}:{}", extent_.path.string(),
                std::max<std::int64_t>(number_, extent_.lines_before + 1));
}

void LineReader::Fail(std::string_view cause) const {
  throw BadLog(Place() + ": " + std::string(cause));
}

}  // namespace steptare::internal
