#include "trainer/stalls/flight_recorder.h"

#include <memory>

#include "base/process/fork_guard.h"
#include "base/process/proc.h"
#include "compile/got_patch.h"

namespace steptare::internal {

// An entry's keys are in the order of the alphabet.
std::optional<Collective> CollectiveIn(std::string_view dump) {
  constexpr std::string_view kName = R"("profiling_name":")";
  std::optional<Collective> latest;
  for (std::size_t at = 0; (at = dump.find(kName, at)) != dump.npos;) {
    at += kName.size();
    const std::string_view entry = dump.substr(at, dump.find(kName, at) - at);
    const std::string_view name = entry.substr(0, entry.find('"'));
    const auto value = [&](std::string_view key) {
      return entry.substr(std::min(entry.find(key), entry.size() - key.size()) + key.size());
    };
    if (entry.size() < 32) break;
    const auto number =
        static_cast<std::int64_t>(NumberAfter(value(R"("record_id":)"), "").value_or(-1)) + 1;
    const bool open = value(R"("retired":)").starts_with("false") &&
                      !value(R"("state":)").starts_with(R"("completed")");
    if (latest && latest->open) {
      latest->number = number;
    } else {
      latest = {std::string(name.substr(name.find(':') + 1)), number, open};
    }
  }
  return latest;
}

std::optional<Collective> FlightRecorder::Latest() {
  return LatestOf([] {
    std::vector<Dump> dumps;
    for (const auto& [library, symbol] :
         {std::pair("libtorch_cuda", "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb"),
          {"libtorch_cpu", "_ZN4c10d18dump_fr_trace_jsonB5cxx11Ebb"}}) {
      if (void* dump = FindLoadedSymbol(library, symbol))
        dumps.push_back(reinterpret_cast<Dump>(dump));
    }
    return dumps;
  });
}

std::optional<Collective> FlightRecorder::LatestOf(std::vector<Dump> (*find_dumps)()) {
  const auto found = std::make_shared<std::optional<Collective>>();
  // With NCCL it asks the device, which may be what hangs.
  const bool answered = questions_.Run(std::chrono::seconds(2), [=] {
    const ForkGuard guard;  // For the loader's lock, and the recorder's.
    for (const Dump dump : find_dumps()) {
      const std::optional<Collective> latest = CollectiveIn(dump(true, false));
      if (latest && (!*found || (latest->open && !(*found)->open))) *found = latest;
    }
  });
  return answered ? *found : std::nullopt;
}

}  // namespace steptare::internal
