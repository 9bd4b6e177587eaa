#include "account/snapshot/stack_table.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/process/environment.h"
#include "base/text/format.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kBytesOfNumbers = 32;  // With the line's end, as JSON spells it.
constexpr std::array<std::pair<char, std::string_view>, 5> kEscapes = {
    {{'%', "%25"}, {';', "%3B"}, {'|', "%7C"}, {'"', "%22"}, {'\\', "%5C"}}};

void AppendEscaped(std::string& out, std::string_view text) {
  for (const char c : text) {
    const auto* escape = std::ranges::find(kEscapes, c, [](auto& of) { return of.first; });
    out += escape == kEscapes.end() ? std::string_view(&c, 1) : escape->second;
  }
}

std::string Unescaped(std::string_view text) {
  std::string out;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto* escape = text[at] != '%' ? kEscapes.end()
                                         : std::ranges::find(kEscapes, text.substr(at, 3),
                                                             [](auto& of) { return of.second; });
    out += escape == kEscapes.end() ? text[at] : escape->first;
    if (escape != kEscapes.end()) at += 2;
  }
  return out;
}

// The marks, the innermost own line and the innermost line of all. If that is all it has, nothing.
std::string Shorter(const std::string& key) {
  CodeStack stack = CodeStack::Of(key);
  std::vector<CodeFrame> kept;
  bool has_own = false;
  bool has_line = false;
  for (auto frame = stack.frames.rbegin(); frame != stack.frames.rend(); ++frame) {
    const bool is_own = frame->kind == CodeFrame::kOwn;
    if (frame->kind == CodeFrame::kMark || (is_own && !has_own) || (frame->HasLine() && !has_line))
      kept.insert(kept.begin(), *frame);
    has_own = has_own || is_own;
    has_line = has_line || frame->HasLine();
  }
  if (kept.size() == stack.frames.size()) kept.clear();
  return CodeStack{stack.slot, kept}.Key();
}

}  // namespace

std::map<TimeSlot, double> SecondsBySlot(const PrefixTotals& prefix) {
  std::map<TimeSlot, double> seconds;
  const std::string step(Name(Category::kStep));
  for (const Category category : kCategories) {
    seconds[{std::string(Name(category)),
             category == Category::kStep ? std::string(kRestPart) : ""}] =
        Seconds(prefix.time[category]);
  }
  for (const auto& [part, time] : prefix.Parts()) seconds[{step, part}] = Seconds(time);
  return seconds;
}

CodeStack CodeStack::Of(std::string_view key) {
  std::vector<std::string_view> pieces = Words(key, ';');
  pieces.resize(std::max<std::size_t>(pieces.size(), 2));
  CodeStack stack{{Unescaped(pieces[0]), Unescaped(pieces[1])}};
  for (const std::string_view piece : std::span(pieces).subspan(2)) {
    if (piece.starts_with(CodeFrame::kMark)) stack.frames.push_back(MarkFrame(piece));
    if (piece.find_first_of("+-=") != 0) continue;
    std::vector<std::string_view> words = Words(piece.substr(1), '|');
    words.resize(3);
    stack.frames.push_back({static_cast<CodeFrame::Kind>(piece[0]), Unescaped(words[0]),
                            Unescaped(words[1]), ParseNumber<int>(words[2]).value_or(0)});
  }
  return stack;
}

std::string CodeStack::Key() const {
  std::string key;
  AppendEscaped(key, slot.category);
  AppendEscaped(key += ';', slot.part);
  for (const CodeFrame& frame : frames) {
    key += ';';
    if (frame.kind != CodeFrame::kMark) key += static_cast<char>(frame.kind);
    AppendEscaped(key, frame.function);
    if (frame.kind != CodeFrame::kMark) AppendEscaped(key += '|', frame.file);
    if (frame.HasLine()) key += '|' + std::to_string(frame.line);
  }
  return key;
}

StackTable::StackTable(std::string_view text) {
  for (std::string_view line : Words(text, '\n')) {
    const auto take_number = [&] {
      const std::size_t space = std::min(line.rfind(' '), line.size());
      const auto number = ParseNumber<std::uint64_t>(line.substr(std::min(space + 1, line.size())));
      line = line.substr(0, space);
      return static_cast<double>(number.value_or(0));
    };
    const double samples = take_number();
    const double seconds = take_number() / 1e6;
    if (samples > 0 && seconds > 0) Add(std::string(line), {seconds, seconds * seconds / samples});
  }
}

std::string StackTable::Text() const {
  std::string text;
  for (const auto& [key, weight] : entries_) {
    text += Format("{} {} {}\n", key, std::llround(weight.seconds * 1e6),
                   std::max(std::llround(weight.Samples()), 1LL));
  }
  return text;
}

void StackTable::Add(const std::string& key, const SampleWeight& weight) {
  const auto [entry, is_new] = entries_.try_emplace(key, Entry{.head_start = head_start_});
  entry->second += weight;
  if (is_new) bytes_ += key.size() + kBytesOfNumbers;
}

// With its head start, a line that turns hot late in a long run outlasts the old light ones.
void StackTable::Shrink(std::size_t most_bytes) {
  if (bytes_ <= most_bytes) return;
  std::multimap<double, std::string> lightest;
  for (const auto& [key, entry] : entries_) lightest.emplace(entry.seconds + entry.head_start, key);
  while (bytes_ > most_bytes / 4 * 3 && !lightest.empty()) {
    const auto node = lightest.extract(lightest.begin());
    const std::string shorter = Shorter(node.mapped());
    if (shorter == node.mapped() || !entries_.contains(node.mapped())) continue;
    const SampleWeight weight = entries_.extract(node.mapped()).mapped();
    bytes_ -= node.mapped().size() + kBytesOfNumbers;
    head_start_ = std::max(head_start_, node.key());
    const bool is_new = !entries_.contains(shorter);
    Add(shorter, weight);
    if (is_new) lightest.emplace(head_start_ + weight.seconds, shorter);
  }
}

}  // namespace steptare::internal
