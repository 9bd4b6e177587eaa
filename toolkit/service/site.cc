#include "toolkit/service/site.h"

#include <future>

#include "base/process/environment.h"
#include "metrics/metrics_text.h"
#include "views/listing.h"
#include "views/page/page.h"

namespace steptare::internal {
namespace {

// A family stands once, with the series of all runs.
std::string AllMetrics(const Runs& runs) {
  static const std::vector<MetricFamily> kFamilies = MetricFamilies({});
  const auto all = runs.Recent();
  std::atomic<std::size_t> next{0};
  const auto gather = [&] {
    std::vector<std::string> series(kFamilies.size());
    for (std::size_t i = 0; (i = next++) < all.size();) {
      for (const Snapshot& reading : all[i]->Readings()) {
        const std::vector<MetricFamily> own = MetricFamilies(reading);
        for (std::size_t f = 0; f < own.size(); ++f) AppendSeries(series[f], own[f]);
      }
    }
    return series;
  };
  auto helper = std::async(gather);
  const std::vector<std::string> first = gather();
  const std::vector<std::string> second = helper.get();
  std::string text;
  for (std::size_t f = 0; f < first.size(); ++f) {
    if (!first[f].empty() || !second[f].empty())
      text.append(Heading(kFamilies[f])).append(first[f]).append(second[f]);
  }
  return text;
}

std::vector<const Overview*> Pointers(const std::vector<std::shared_ptr<const Overview>>& runs) {
  std::vector<const Overview*> pointers(runs.size());
  std::ranges::transform(runs, pointers.begin(), [](auto& run) { return run.get(); });
  return pointers;
}

std::string RunsJson(const Runs& runs) {
  std::vector<std::shared_ptr<const Overview>> overviews;
  std::map<const Overview*, std::shared_ptr<const FollowedRun>> owners;
  for (const auto& run : runs.All()) owners[overviews.emplace_back(run->overview()).get()] = run;
  std::vector<const Overview*> sorted = Pointers(overviews);
  SortRuns(sorted, "");
  std::string json = "[";
  for (const Overview* run : sorted)
    owners.at(run)->AppendJson(json += json.size() > 1 ? ",\n" : "");
  return json + "]\n";
}

WebReply DamagedPage(const std::string& id, const BadLog& error, const std::string& nonce) {
  return {.body = MessagePage(id, std::string("Its log is damaged: ") + error.what(), nonce)};
}

WebReply ServicePage(const Runs& runs, const WebRequest& request, const std::string& nonce) {
  const auto [first, end] = request.query.equal_range("run");
  if (first == end) {
    const auto overviews = runs.Overviews();
    return {.body = ListPage(Pointers(overviews),
                             {nonce, request.Value("q"), request.Value("sort"),
                              ParseNumber<std::size_t>(request.Value("page")).value_or(0)})};
  }
  if (std::distance(first, end) > 2)
    return {.status = 400, .body = MessagePage("Too many runs", "Choose two runs to compare.", "")};
  std::vector<Job> chosen;
  for (auto each = first; each != end; ++each) {
    const std::string& id = each->second;
    const auto run = runs.Find(id);
    const char* gone =
        "This run is gone: the folders hold no log of it, or several runs have that name.";
    if (run == nullptr) return {.status = 404, .body = MessagePage(id, gone, nonce)};
    try {
      chosen.push_back(run->Figures());
    } catch (const BadLog& error) {
      return DamagedPage(id, error, nonce);
    }
  }
  if (chosen.size() == 2) return {.body = OverlayPage(chosen[0], chosen[1], nonce)};
  return {.body = RunPage(chosen[0], {nonce, RangeOf(request), /*is_listed=*/true})};
}

// The start of a day such as 2026-12-31, in UTC.
UnixTime DayOf(const std::string& text) {
  const auto part = [&](std::size_t at, std::size_t size) {
    const bool has_form = text.size() == 10 && text[4] == '-' && text[7] == '-';
    return has_form ? ParseNumber<unsigned>(text.substr(at, size)).value_or(0) : 0;
  };
  const auto day = std::chrono::year(static_cast<int>(part(0, 4))) /
                   std::chrono::month(part(5, 2)) / std::chrono::day(part(8, 2));
  if (!day.ok() || part(0, 4) < 1970 || part(0, 4) > 2200)
    throw std::invalid_argument("'" + text + "' is not a date: give one such as 2026-12-31");
  return std::chrono::sys_days(day);
}

// Both days count whole. Without `from` it is the last so many `days`.
std::pair<UnixTime, UnixTime> ChosenTime(const WebRequest& request) {
  const std::string days = request.Value("days");
  const int count = days.empty() ? 30 : ParseNumber<std::uint16_t>(days).value_or(0);
  if (count == 0)
    throw std::invalid_argument("'" + days + "' is not a number of days: give one such as 30");
  const UnixTime to = request.Value("to").empty()
                          ? UnixTime(std::chrono::system_clock::now())
                          : DayOf(request.Value("to")) + std::chrono::days(1);
  const UnixTime from =
      request.Value("from").empty() ? to - std::chrono::days(count) : DayOf(request.Value("from"));
  if (from >= to) throw std::invalid_argument("the first day comes after the last");
  return {from, to};
}

// JSON, unless it has a nonce.
WebReply HoursReply(const Runs& runs, const WebRequest& request, const std::string& nonce) try {
  const auto [from, to] = ChosenTime(request);
  const auto overviews = runs.Overviews();
  const std::vector<Hours> sums = SumHours(Pointers(overviews), from, to);
  if (nonce.empty()) return {.type = "application/json", .body = HoursJson(sums)};
  return {.body = HoursPage(sums, from, to, nonce)};
} catch (const std::invalid_argument& error) {
  return {.status = 400,
          .body = nonce.empty() ? Printable(error.what()) + "\n"
                                : MessagePage("No such time", error.what(), "")};
}

}  // namespace

Routes ServiceRoutes(const Runs& runs, bool alone_opens) {
  const auto page = [&runs, alone_opens](const WebRequest& request, const std::string& nonce) {
    if (request.Value("view") == "hours") return HoursReply(runs, request, nonce);
    if (alone_opens && !request.query.contains("run")) {
      const auto all = runs.All();
      try {
        if (all.size() == 1)
          return WebReply{.body = RunPage(all[0]->Figures(), {nonce, RangeOf(request)})};
      } catch (const BadLog& error) {
        return DamagedPage(all[0]->overview()->id, error, nonce);
      }
    }
    return ServicePage(runs, request, nonce);
  };
  return [&runs, usual = RoutesOf({.metrics = [&runs] { return AllMetrics(runs); },
                                   .runs = [&runs] { return RunsJson(runs); },
                                   .page = page})](const WebRequest& request) {
    return request.path == "/api/hours" ? HoursReply(runs, request, "") : usual(request);
  };
}

}  // namespace steptare::internal
