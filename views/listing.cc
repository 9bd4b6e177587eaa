#include "views/listing.h"

#include <algorithm>
#include <clocale>
#include <cstring>
#include <cwctype>

#include "base/text/format.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

std::string Lowered(std::string text) {
  if (std::ranges::all_of(text, [](char c) { return c > 0 && c < 0x7F; })) {
    for (char& c : text) c = static_cast<char>(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
    return text;
  }
  static const locale_t kUnicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t before = uselocale(kUnicode);
  const std::string valid = ValidUtf8(text);
  std::wstring wide(valid.size(), 0);
  std::string lower(2 * valid.size(), 0);
  std::mbstowcs(wide.data(), valid.c_str(), wide.size());
  for (wchar_t& c : wide) c = static_cast<wchar_t>(std::towlower(c));
  std::wcstombs(lower.data(), wide.c_str(), lower.size());
  uselocale(before);
  return lower.substr(0, lower.find('\0'));
}

}  // namespace

void KeepMatching(std::vector<const Overview*>& runs, const std::string& search) {
  const std::string lower = Lowered(search);
  const std::vector<std::string_view> words = Words(lower);
  if (words.empty()) return;
  std::string text;
  std::erase_if(runs, [&](const Overview* run) {
    text.clear();
    for (const std::string* part : {&run->id, &run->name, &run->user, &run->state, &run->detail})
      text.append(*part) += ' ';
    for (const Finding& finding : run->findings) text.append(finding.code) += ' ';
    text = Lowered(std::move(text));
    return std::ranges::any_of(words, [&](auto word) { return text.find(word) == text.npos; });
  });
}

void SortRuns(std::vector<const Overview*>& runs, std::string_view by) {
  const bool down = by.starts_with('-');
  if (down) by.remove_prefix(1);
  const auto key = [&](const Overview* run) -> std::pair<std::string, double> {
    if (by == "name") return {Lowered(run->name), 0};
    if (by == "user") return {run->user, 0};
    if (by == "outcome") return {run->state, 0};
    // Rates can be compared only in one unit.
    if (by == "rate") return {run->unit, run->rate.value_or(-1)};
    if (by == "progress") return {"", run->global_step};
    if (by == "left") return {"", run->seconds_left.value_or(-1)};
    if (by == "finding") return {"", run->findings.empty() ? 0 : run->findings.front().speedup};
    if (by == "ranks") return {"", run->ranks};
    if (by == "wall") return {"", run->wall};
    return {"", by == "started" ? Seconds(run->start.time_since_epoch()) : 0};
  };
  struct Entry {
    std::pair<std::string, double> key;
    std::tuple<bool, bool, UnixTime> urgency;
    const Overview* run;
  };
  std::vector<Entry> entries;
  entries.reserve(runs.size());
  for (const Overview* run : runs)
    entries.push_back({key(run), {run->state == "stalled", run->IsLive(), run->start}, run});
  const auto comes_first = [&](const Entry& a, const Entry& b) {
    const auto& [one, two] = std::tie((down ? b : a).key, (down ? a : b).key);
    if (one.first != two.first) return strverscmp(one.first.c_str(), two.first.c_str()) < 0;
    if (one.second != two.second) return one.second < two.second;
    return a.urgency > b.urgency;
  };
  std::ranges::stable_sort(entries, comes_first);
  std::ranges::transform(entries, runs.begin(), &Entry::run);
}

}  // namespace steptare::internal
