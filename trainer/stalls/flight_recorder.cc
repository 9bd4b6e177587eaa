#include "trainer/stalls/flight_recorder.h"

#include <memory>
#include <set>
#include <vector>

#include "base/process/fork_guard.h"
#include "base/process/proc.h"
#include "compile/got_patch.h"

namespace steptare::internal {

namespace {

struct Entry {
  std::string_view name;
  std::string_view group;
  std::int64_t number = 0;
  std::int64_t in_group = 0;
  bool is_pairwise = false;
  bool open = false;
};

// An entry's keys are in the order of the alphabet.
std::vector<Entry> EntriesIn(std::string_view dump) {
  constexpr std::string_view kFirst = R"({"collective_seq_id":)";
  std::vector<Entry> entries;
  for (std::size_t at = dump.find(kFirst), next = 0; at != dump.npos; at = next) {
    next = dump.find(kFirst, at + 1);
    const std::string_view entry = dump.substr(at, next - at);
    const auto value = [&](std::string_view key) {
      const std::size_t found = entry.find(key);
      return found == entry.npos ? "" : entry.substr(found + key.size());
    };
    const auto text = [&](std::string_view key) {
      return value(key).substr(0, value(key).find('"'));
    };
    const auto number = [&](std::string_view key) {
      return static_cast<std::int64_t>(NumberAfter(value(key), "").value_or(-1));
    };
    entries.push_back({.name = text(R"("profiling_name":")"),
                       .group = text(R"("process_group":[")"),
                       .number = number(R"("record_id":)") + 1,
                       .in_group = number(kFirst),
                       .is_pairwise = value(R"("is_p2p":)").starts_with("true"),
                       .open = value(R"("retired":)").starts_with("false") &&
                               text(R"("state":")") != "completed"});
  }
  return entries;
}

}  // namespace

std::optional<Collective> CollectiveIn(std::string_view dump) {
  const std::vector<Entry> entries = EntriesIn(dump);
  if (entries.empty()) return std::nullopt;
  // The calls of a batch never end themselves: only the `coalesced` entry after them does. A group
  // works in order, so nothing before such an entry is open once that has ended.
  std::set<std::string_view> ended_groups;
  const Entry* first_open = nullptr;
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    if (!entry->open && entry->name.ends_with("coalesced")) ended_groups.insert(entry->group);
    if (entry->open && !ended_groups.contains(entry->group)) first_open = &*entry;
  }
  const Entry& chosen = first_open != nullptr ? *first_open : entries.back();
  Collective collective{.name = std::string(chosen.name.substr(chosen.name.find(':') + 1)),
                        .number = entries.back().number,
                        .open = first_open != nullptr,
                        .group = std::string(chosen.group),
                        .only_queued = !chosen.name.starts_with("gloo:")};
  for (const Entry& entry : entries) {
    if (!chosen.is_pairwise && !entry.is_pairwise && entry.group == chosen.group)
      collective.in_group = entry.in_group;
  }
  return collective;
}

std::optional<Collective> FlightRecorder::Latest() {
  // torch's dump_fr_trace_json, and its twin for NCCL.
  using Dump = std::string (*)(bool collectives, bool only_active);
  const auto found = std::make_shared<std::optional<Collective>>();
  // With NCCL it asks the device, which may be what hangs.
  const bool answered = questions_.Run(std::chrono::seconds(2), [=] {
    const ForkGuard guard;  // For the loader's lock, and the recorder's.
    for (const auto& [library, symbol] :
         {std::pair("libtorch_cuda", "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb"),
          {"libtorch_hip", "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb"},
          {"libtorch_cpu", "_ZN4c10d18dump_fr_trace_jsonB5cxx11Ebb"}}) {
      const auto dump = reinterpret_cast<Dump>(FindLoadedSymbol(library, symbol));
      if (dump == nullptr) continue;
      const std::optional<Collective> latest = CollectiveIn(dump(true, false));
      if (latest && (!*found || (latest->open && !(*found)->open))) *found = latest;
    }
  });
  return answered ? *found : std::nullopt;
}

}  // namespace steptare::internal
