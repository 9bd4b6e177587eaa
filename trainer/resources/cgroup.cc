#include "trainer/resources/cgroup.h"

#include <algorithm>

#include "base/process/proc.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

// Version 1 writes a huge number for no limit.
constexpr double kNoLimit = 1e18;

bool Lists(std::string_view list, std::string_view name) {
  return std::ranges::count(Words(list, ','), name) > 0;
}

// An empty controller means version 2.
std::vector<std::string> FoldersOf(std::string_view groups, std::string_view mounts,
                                   std::string_view controller) {
  std::optional<std::string_view> path;
  for (const std::string_view line : Words(groups, '\n')) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == line.npos) continue;
    const std::string_view listed = line.substr(first + 1, second - first - 1);
    if (controller.empty() ? listed.empty() : Lists(listed, controller))
      path = line.substr(second + 1);
  }
  for (const std::string_view line : Words(path ? mounts : "", '\n')) {
    const std::vector<std::string_view> fields = Words(line);
    if (fields.size() < 10 || fields.end()[-3] != (controller.empty() ? "cgroup2" : "cgroup"))
      continue;
    if (!controller.empty() && !Lists(fields.back(), controller)) continue;
    // A container sees only its own part of the tree.
    const std::string_view root = fields[3] == "/" ? "" : fields[3];
    std::string_view below = path.value_or("");
    below = below.starts_with(root) && !below.starts_with("/..") && below != "/"
                ? below.substr(root.size())
                : "";
    std::vector<std::string> folders;
    for (;; below = below.substr(0, below.rfind('/') == below.npos ? 0 : below.rfind('/'))) {
      folders.push_back(std::string(fields[4]).append(below) + "/");
      if (below.empty()) return folders;
    }
  }
  return {};
}

std::optional<double> NumberIn(const std::string& path) {
  return NumberAfter(TextOfFile(path), "");
}

}  // namespace

Cgroup::Cgroup(const std::string& proc) {
  const std::string groups = TextOfFile(proc + "/cgroup");
  const std::string mounts = TextOfFile(proc + "/mountinfo");
  for (const auto& [folders, controller] : {std::pair(&memory_, "memory"), {&cpu_, "cpu"}}) {
    *folders = FoldersOf(groups, mounts, controller);
    if (folders->empty()) *folders = FoldersOf(groups, mounts, "");
  }
}

std::optional<Cgroup::Memory> Cgroup::TightestMemory() const {
  std::optional<Memory> tightest;
  for (const std::string& folder : memory_) {
    const std::optional<double> old_limit = NumberIn(folder + "memory.limit_in_bytes");
    const std::optional<double> limit = old_limit ? old_limit : NumberIn(folder + "memory.max");
    if (!limit || *limit > kNoLimit) continue;
    std::optional<double> used =
        NumberIn(folder + (old_limit ? "memory.usage_in_bytes" : "memory.current"));
    if (!used) continue;
    const std::string detail = TextOfFile(folder + "memory.stat");
    for (const char* cache : {"inactive_file ", "active_file "})
      *used -= NumberAfter(detail, (old_limit ? "total_" : "") + std::string(cache)).value_or(0);
    if (!tightest || *limit - *used < tightest->limit - tightest->used)
      tightest = {*limit, std::max(*used, 0.0)};
  }
  return tightest;
}

std::optional<Cgroup::Quota> Cgroup::TightestQuota() const {
  std::optional<Quota> tightest;
  for (const std::string& folder : cpu_) {
    const std::string both = TextOfFile(folder + "cpu.max");
    const std::optional<double> quota =
        both.empty() ? NumberIn(folder + "cpu.cfs_quota_us") : NumberAfter(both, "");
    if (!quota || *quota <= 0) continue;
    const std::optional<double> period =
        both.empty() ? NumberIn(folder + "cpu.cfs_period_us")
                     : NumberAfter(std::string_view(both).substr(both.find(' ') + 1), "");
    if (!period || *period <= 0 || (tightest && tightest->cores <= *quota / *period)) continue;
    const std::optional<double> time = NumberAfter(
        TextOfFile(folder + "cpu.stat"), both.empty() ? "throttled_time " : "throttled_usec ");
    tightest = {*quota / *period,
                time ? std::optional(*time / (both.empty() ? 1e9 : 1e6)) : std::nullopt};
  }
  return tightest;
}

}  // namespace steptare::internal
