#include "views/answer.h"

#include <algorithm>

#include "base/process/settings.h"
#include "base/text/format.h"
#include "job/findings/rules.h"
#include "job/overview.h"
#include "job/whole_job.h"
#include "views/table.h"

namespace steptare::internal {
namespace {

std::string RateLine(const Job& job) {
  const Snapshot whole = Folded(job.total);
  const PrefixTotals* main = MainPrefix(whole);
  if (main == nullptr) return std::string(kNoStep) + ", so there is no rate.";
  const Measure measure = HeadlineMeasure(*main);
  const char* mark = main->DoubtsRateOf(measure.name()) ? "?" : "";
  TimeByName tare = {{"other phases", main->Nested()}};
  for (const Category category : kCategories) {
    if (IsTare(category)) tare[std::string(Name(category))] = main->time[category];
  }
  std::string causes;
  for (const std::string& name : LargestFirst(tare)) {
    if (tare[name] > main->gross / 1000)
      causes += Format("{}{} {}", causes.empty() ? "" : ", ", name, ShortTime(tare[name]));
  }
  const std::string share = Percent(Seconds(main->gross - main->Net()) / Seconds(main->gross));
  const std::string why = causes.empty()
                              ? ": almost none of its time went elsewhere"
                              : ", because " + share + " of its time went elsewhere: " + causes;
  return Format("{} ran at {}{} {}/s net. A stopwatch shows {}{}{}.", main->name, mark,
                Rounded(*measure.Rate(*main)), measure.name(), mark,
                Rounded(measure.Rate(*main, Basis::kGross).value_or(0)), why);
}

std::string CostWords(const Job& job) {
  const std::optional<Cost> cost = CostOf(job.total, Seconds(job.total.wall));
  if (!cost) return "";
  std::string words = "; it cost " + cost->Text();
  if (const std::string each = TokensCostText(job.total); !each.empty())
    words += Format(", {} of {}", each, Printable(MainPrefix(job.total)->name));
  if (const std::optional<Cost> left = CostLeft(job))
    words += Format(", and {} more to the end", left->Short());
  return words;
}

std::string ForShell(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return c >= 0x80 || std::isalnum(c) != 0 ||
           std::string_view("-_./+,:@").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

}  // namespace

std::string TokensCostText(const Snapshot& job) {
  const PrefixTotals* main = MainPrefix(job);
  const std::optional<Cost> each = main != nullptr ? CostOfMillionTokens(job, *main) : std::nullopt;
  if (!each) return "";
  return (main->doubts.contains("tokens") ? "?" : "") + each->Short() + " for a million tokens";
}

std::string Answer(const Job& job) {
  std::string out = Printable(RateLine(job)) + "\n";
  out +=
      Format("{}, after {}{}\n", OutcomeLine(job.total), ShortTime(job.total.wall), CostWords(job));
  if (const std::vector<Finding> findings = FindingsButDoubts(job.total); !findings.empty()) {
    const Finding& top = findings.front();
    out += Format("top finding: {}{}\n", FindingTitle(top),
                  top.seconds > 0 ? "" : ". " + Printable(top.text));
  }
  return out;
}

std::string WhereNext(const Job& job, const std::string& folder) {
  if (folder.empty()) return "log: none was kept\n";
  return Format("log: {}{}\nnext: steptare explain{} {}\n", Printable(folder),
                job.total.errors[ErrorKind::kLog] > 0 ? ", but writing it has failed" : "",
                folder == DefaultLogFolder() ? "" : " " + Printable(ForShell(folder)),
                (job.id.starts_with('-') ? "--run=" : "--run ") + Printable(ForShell(job.id)));
}

}  // namespace steptare::internal
