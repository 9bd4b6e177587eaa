// The service's sums of device-hours.
#include <algorithm>

#include "base/text/format.h"
#include "views/page/html.h"
#include "views/page/page.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxRows = 200;

// The first row is the sum of all.
std::string HoursTable(const Hours& all, std::span<const Hours> sums, bool with_names) {
  std::vector<std::pair<std::string, double>> causes(all.lost.begin(), all.lost.end());
  std::ranges::stable_sort(causes, std::greater(), [](auto& cause) { return cause.second; });
  std::vector<Row> rows = {{"user", "name", "runs", "device-hours", "cost", "lost"}};
  for (const auto& [cause, hours] : causes) rows[0].push_back(cause);
  const auto add = [&](const Hours& sum) {
    const std::string cost = (sum.priced_runs < sum.runs ? "at least " : "") + AmountText(sum.cost);
    rows.push_back({sum.user.empty() ? "unknown" : sum.user, sum.name, Count(sum.runs),
                    sum.unknown_runs < sum.runs ? AmountText(sum.device_hours) : "unknown",
                    sum.priced_runs > 0 ? cost : "-", AmountText(sum.Lost())});
    for (const auto& [cause, hours] : causes)
      rows.back().push_back(sum.lost.contains(cause) ? AmountText(sum.lost.at(cause)) : "-");
  };
  add(all);
  std::ranges::for_each(sums.first(std::min(sums.size(), kMaxRows)), add);
  for (Row& row : rows) {
    if (!with_names) row.erase(row.begin() + 1);
  }
  if (sums.size() <= kMaxRows) return Table(rows);
  return Format(R"({}<p class="facts">These are the largest {} of {}. )"
                "<code>/api/hours</code> has all.</p>",
                Table(rows), kMaxRows, Count(std::ssize(sums)));
}

}  // namespace

std::string HoursPage(const std::vector<Hours>& sums, UnixTime from, UnixTime to,
                      const std::string& nonce) {
  Hours all{.user = "all users"};
  std::map<std::string_view, Hours> by_user;
  for (const Hours& sum : sums) {
    all.Add(sum);
    by_user.try_emplace(sum.user, Hours{sum.user}).first->second.Add(sum);
  }
  std::vector<Hours> users;
  users.reserve(by_user.size());
  for (auto& [user, sum] : by_user) users.push_back(std::move(sum));
  std::ranges::stable_sort(users, std::greater(), &Hours::device_hours);
  std::string out =
      Format(R"(<header>{}<h1>Device-hours</h1><p class="facts">From {} to {}</p></header>)"
             R"(<nav aria-label="Time range">)",
             kLinkToAllRuns, Date(from), Date(to));
  for (const int days : {1, 7, 30, 365}) {
    out += Format("<a href=\"{}\">{}</a>",
                  Href({{"view", "hours"}, {"days", std::to_string(days)}}), Count(days, "day"));
  }
  out += Format(
      R"(</nav><form class="tools" id="dates"><input type="hidden" name="view" value="hours">)"
      R"(<input type="date" name="from" aria-label="First day" value="{}">)"
      R"(<input type="date" name="to" aria-label="Last day" value="{}"><button>Show</button></form>)",
      FormatTime(from, "%Y-%m-%d"), FormatTime(to - Duration(1), "%Y-%m-%d"));
  if (sums.empty()) return Document("Device-hours", out + "<p>No run in this time.</p>", nonce);
  if (all.unknown_runs > 0) {
    out += Format(R"(<p class="alarm">The logs of {} do not say which devices they used, )"
                  "so their hours are left out.</p>",
                  Count(all.unknown_runs, "run"));
  }
  return Document("Device-hours",
                  out + Section("By user", HoursTable(all, users, /*with_names=*/false)) +
                      Section("By user and name", HoursTable(all, sums, /*with_names=*/true)),
                  nonce);
}

}  // namespace steptare::internal
