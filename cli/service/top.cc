#include "cli/service/top.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "base/process/environment.h"
#include "base/text/format.h"
#include "base/text/text.h"
#include "cli/service/remote_runs.h"
#include "cli/service/serve.h"
#include "cli/service/terminal.h"
#include "toolkit/service/runs.h"
#include "views/listing.h"
#include "views/table.h"

namespace steptare::internal {
namespace {

using Source = std::function<std::vector<Overview>()>;
constexpr std::array kOrders = {"", "name", "-rate", "-progress", "-finding"};

Source SourceOf(const std::vector<std::string>& places) {
  const std::string& first = places.front();
  std::error_code error;
  if (places.size() == 1 && first.find(':') != first.npos &&
      !std::filesystem::exists(first, error) &&
      (first.starts_with("http") || first.find("://") == first.npos)) {
    return [first] { return FetchRuns(first); };
  }
  const std::vector<std::filesystem::path> folders = FoldersOf(places);
  for (const std::filesystem::path& folder : folders) {
    if (!std::filesystem::exists(folder, error))
      throw std::invalid_argument(folder.string() +
                                  ": no such folder; give one with run logs, or a URL");
  }
  return [runs = std::make_shared<Runs>(Folders(folders))] {
    runs->Update();
    std::vector<Overview> listed;
    for (const auto& run : runs->Overviews()) listed.push_back(*run);
    return listed;
  };
}

std::vector<const Overview*> Sorted(const std::vector<Overview>& runs, const char* by,
                                    const std::string& search = "") {
  std::vector<const Overview*> sorted;
  sorted.reserve(runs.size());
  for (const Overview& run : runs) sorted.push_back(&run);
  KeepMatching(sorted, search);
  SortRuns(sorted, by);
  return sorted;
}

std::string RunsTable(std::span<const Overview* const> runs, std::size_t longest_name) {
  std::vector<Row> rows = {
      {"run", "outcome", "net rate", "global step", "left", "top finding", "ranks", "wall time"}};
  for (const Overview* run : runs) {
    rows.push_back({ValidUtf8(run->id, longest_name), run->state, run->ListedRate(),
                    run->ProgressText(),
                    run->seconds_left ? ShortTime(std::round(*run->seconds_left)) : "",
                    run->FindingText(), Count(run->ranks), ShortTime(run->wall)});
  }
  return AlignColumns(rows);
}

std::string Plain(const std::vector<Overview>& runs) {
  const std::vector<const Overview*> sorted = Sorted(runs, "");
  std::string out = RunsTable(sorted, 256) + (runs.empty() ? "No run log yet.\n" : "");
  for (const Overview* run : sorted) {
    if (runs.size() == 1 || (run->state != "running" && run->state != "finished"))
      out += Format("\n{}: {}\n", Printable(run->id), Printable(run->detail));
  }
  return out + (runs.size() == 1 ? FindingsText(runs[0].findings) : "");
}

class Screen {
 public:
  void Draw(const std::vector<Overview>& runs, const std::string& fault) {
    const auto [height, width] = Terminal::Size();
    const std::vector<const Overview*> sorted = Sorted(runs, kOrders.at(order_), search_);
    const auto found = std::ranges::find(sorted, chosen_, &Overview::id);
    const std::ptrdiff_t place =
        std::clamp<std::ptrdiff_t>((found == sorted.end() ? 0 : found - sorted.begin()) + move_, 0,
                                   std::max<std::ptrdiff_t>(std::ssize(sorted) - 1, 0));
    if (std::exchange(move_, 0) != 0 && !sorted.empty()) chosen_ = sorted[place]->id;
    std::vector<Terminal::Line> lines = {
        {searching_ ? "search: " + Printable(search_) + "_"
                    : Format("steptare top: {}{}.  j, k choose   s sort   / search   q quit",
                             Count(std::ssize(sorted), "run"),
                             order_ > 0 ? std::string(" by ") + kOrders.at(order_) : ""),
         "1"}};
    if (!fault.empty()) lines.push_back({"These figures are old: " + Printable(fault), "31"});
    const std::ptrdiff_t room =
        std::max<std::ptrdiff_t>(static_cast<std::ptrdiff_t>(height - height / 3) - 3, 1);
    const std::ptrdiff_t first = place / room * room;
    const auto shown = std::span(sorted).subspan(first, std::min(room, std::ssize(sorted) - first));
    const std::string text = RunsTable(shown, std::max<std::size_t>(width / 3, 24));
    const std::vector<std::string_view> table = Words(text, '\n');
    lines.push_back({std::string(table[0]), "4"});
    for (std::ptrdiff_t i = 0; i < std::ssize(shown); ++i) {
      const std::string& state = shown[i]->state;
      const char* colour = state == "running" ? "32" : state == "finished" ? "0" : "31";
      lines.push_back({std::string(table[i + 1]), first + i == place ? "7" : colour});
    }
    const std::string details = sorted.empty()
                                    ? ""
                                    : Format("\n{}\n{}", Printable(sorted[place]->detail),
                                             FindingsText(sorted[place]->findings));
    for (const std::string_view whole : Words(details, '\n')) {
      std::string line(whole);
      for (std::size_t end = 0;
           line.size() > width && (end = line.rfind(' ', width)) != line.npos && end > 8;
           line.replace(0, end, "    "))
        lines.push_back({line.substr(0, end), "0"});
      lines.push_back({line, "0"});
    }
    Terminal::Show(lines);
  }

  // False to quit.
  bool Press(char key) {
    if (key == '\x04' || (key == 'q' && !searching_)) return false;
    if (searching_) {
      searching_ = key != '\n' && key != '\r' && key != '\x1b';
      if (key == '\x7f' || key == '\b')
        search_.resize(std::max<std::size_t>(search_.size(), 1) - 1);
      else if (searching_)
        search_ += key;
      return true;
    }
    if (key == '/') search_.clear();
    searching_ = key == '/';
    move_ += key == 'j' ? 1 : key == 'k' ? -1 : 0;
    if (key == 's') order_ = (order_ + 1) % kOrders.size();
    return true;
  }

 private:
  std::string chosen_;
  std::ptrdiff_t move_ = 0;
  std::size_t order_ = 0;
  std::string search_;
  bool searching_ = false;
};

}  // namespace

void Top(const std::vector<std::string>& places, bool once) {
  const Source source = SourceOf(places);
  std::vector<Overview> runs = source();
  if (once || isatty(STDOUT_FILENO) == 0 || Variable("TERM") == "dumb") {
    std::cout << Plain(runs) << std::flush;
    return;
  }
  const Terminal terminal;
  Screen screen;
  std::string fault;
  for (auto read = std::chrono::steady_clock::now();;) {
    screen.Draw(runs, fault);
    if (!std::ranges::all_of(Terminal::Keys(1000), [&](char key) { return screen.Press(key); }))
      return;
    if (std::chrono::steady_clock::now() - read < std::chrono::seconds(1)) continue;
    try {
      runs = source();
      fault.clear();
    } catch (const std::runtime_error& error) {
      fault = error.what();
      for (Overview& run : runs) {
        if (!run.IsLive()) continue;
        run.state = "no answer";
        run.rate = run.seconds_left = std::nullopt;
      }
    }
    read = std::chrono::steady_clock::now();
  }
}

}  // namespace steptare::internal
