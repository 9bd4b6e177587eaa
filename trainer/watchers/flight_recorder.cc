#include "trainer/watchers/flight_recorder.h"

#include <future>
#include <thread>

#include "compile/got_patch.h"
#include "trainer/watchers/proc.h"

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

std::optional<Collective> LatestCollective() {
  std::packaged_task<std::optional<Collective>()> ask([] {
    std::optional<Collective> found;
    for (const auto& [library, symbol] :
         {std::pair("libtorch_cuda", "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb"),
          {"libtorch_cpu", "_ZN4c10d18dump_fr_trace_jsonB5cxx11Ebb"}}) {
      const auto dump =
          reinterpret_cast<std::string (*)(bool, bool)>(FindLoadedSymbol(library, symbol));
      const auto latest = dump != nullptr
                              ? CollectiveIn(dump(/*collectives=*/true, /*only active=*/false))
                              : std::nullopt;
      if (latest && (!found || (latest->open && !found->open))) found = latest;
    }
    return found;
  });
  std::future<std::optional<Collective>> answer = ask.get_future();
  try {
    // With NCCL it asks the device, which may be what hangs.
    std::thread(std::move(ask)).detach();
    return answer.wait_for(std::chrono::seconds(2)) == std::future_status::ready ? answer.get()
                                                                                 : std::nullopt;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace steptare::internal
