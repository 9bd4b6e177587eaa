#include "views/listing.h"

#include <algorithm>
#include <clocale>
#include <cstring>
#include <cwctype>

#include "base/process/proc.h"
#include "base/text/format.h"

namespace steptare::internal {
namespace {

std::string Lowered(const std::string& text) {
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

bool Matches(const Overview& run, const std::string& search) {
  if (search.empty()) return true;
  std::string text = Format("{} {} {} {}", run.id, run.name, run.state, run.detail);
  for (const Finding& finding : run.findings) text += " " + finding.code;
  text = Lowered(text);
  const std::string words = Lowered(search);
  return std::ranges::all_of(Words(words), [&](auto word) { return text.find(word) != text.npos; });
}

void SortRuns(std::vector<const Overview*>& runs, std::string_view by) {
  const auto urgency = [](const Overview* run) {
    return std::tuple(run->state == "stalled", run->IsLive(), run->start);
  };
  std::ranges::stable_sort(runs, std::greater(), urgency);
  const bool down = by.starts_with('-');
  if (down) by.remove_prefix(1);
  const auto key = [&](const Overview* run) -> std::pair<std::string, double> {
    if (by == "name") return {Lowered(run->name), 0};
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
  if (by.empty()) return;
  std::map<const Overview*, std::pair<std::string, double>> keys;
  for (const Overview* run : runs) keys[run] = key(run);
  std::ranges::stable_sort(runs, [&](const Overview* a, const Overview* b) {
    const auto& [one, two] = std::tie(keys.at(down ? b : a), keys.at(down ? a : b));
    const int order = strverscmp(one.first.c_str(), two.first.c_str());
    return order != 0 ? order < 0 : one.second < two.second;
  });
}

}  // namespace steptare::internal
