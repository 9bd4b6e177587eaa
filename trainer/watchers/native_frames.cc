#include "trainer/watchers/native_frames.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <map>

#include "metrics/process/environment.h"
#include "trainer/watchers/proc.h"

namespace steptare::internal {
namespace {

// Without parameters and template arguments, which fill lines.
std::string ShortName(std::string_view name) {
  constexpr std::string_view kUnnamed = "(anonymous namespace)::";
  std::string out;
  for (int depth = 0; !name.empty(); name.remove_prefix(1)) {
    if (name.starts_with(kUnnamed) && name.size() > kUnnamed.size())
      name.remove_prefix(kUnnamed.size());
    if (name[0] == '<' || name[0] == '(') ++depth;
    if (depth == 0) out += name[0];
    if ((name[0] == '>' || name[0] == ')') && depth > 0) --depth;
  }
  return out;
}

std::string Hex(std::uintptr_t number) {
  std::array<char, 16> digits{};
  return "0x" +
         std::string(digits.data(), std::to_chars(digits.begin(), digits.end(), number, 16).ptr);
}

std::string OutputOf(std::vector<std::string> command) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return "";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const bool started = posix_spawnp(&child, command[0].c_str(), &actions, nullptr,
                                    Pointers(command).data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string text;
  std::array<char, 4096> block{};
  ssize_t got = 1;
  for (pollfd wait{ends[0], POLLIN}; started && poll(&wait, 1, 5000) > 0 &&
                                     (got = read(ends[0], block.data(), block.size())) > 0;)
    text.append(block.data(), got);
  close(ends[0]);
  if (started && got != 0) kill(child, SIGKILL);
  if (started) waitpid(child, nullptr, 0);
  return text;
}

// By offset: the frames there, inlined ones first.
std::map<std::string, std::vector<Frame>> SourceFrames(const std::vector<std::string>& offsets) {
  const std::string named = Variable("ADDR2LINE");
  std::vector<std::string> command = {named.empty() ? "addr2line" : named, "-aCfi", "-e",
                                      ProcOf(getpid()) + "/exe"};
  command.insert(command.end(), offsets.begin(), offsets.end());
  const std::string output = OutputOf(std::move(command));
  const std::vector<std::string_view> lines = Words(output, '\n');
  std::map<std::string, std::vector<Frame>> frames;
  std::string offset;
  for (std::size_t i = 0; i + 1 < lines.size(); ++i) {
    if (lines[i].starts_with("0x")) {
      offset = Hex(ParseNumber<std::uintptr_t>(lines[i].substr(2), 16).value_or(0));
      continue;
    }
    const std::string_view function = lines[i];
    const std::string_view place = lines[++i];
    const std::size_t colon = place.rfind(':');
    const auto line = static_cast<int>(NumberAfter(place.substr(colon + 1), "").value_or(0));
    if (function != "??")
      frames[offset].push_back(
          {ShortName(function), line > 0 ? std::string(place.substr(0, colon)) : "", line, true});
  }
  return frames;
}

}  // namespace

std::vector<Frame> NativeFrames(const std::vector<void*>& addresses, bool lines) {
  std::vector<Frame> plain;
  std::vector<std::string> offsets;
  for (const void* address : addresses) {
    // A return address may be past its function's end.
    const char* call = static_cast<const char*>(address) - (plain.empty() ? 0 : 1);
    Dl_info info{};
    link_map* object = nullptr;
    if (dladdr1(call, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) continue;
    offsets.push_back(Hex(reinterpret_cast<std::uintptr_t>(call) - object->l_addr));
    const std::unique_ptr<char, void (*)(void*)> spelt(
        info.dli_sname != nullptr && info.dli_sname[0] == '_'
            ? abi::__cxa_demangle(info.dli_sname, nullptr, nullptr, nullptr)
            : nullptr,
        std::free);
    const char* name = spelt != nullptr ? spelt.get() : info.dli_sname;
    plain.push_back({name != nullptr ? ShortName(name) : offsets.back(), info.dli_fname, 0,
                     object->l_name[0] == '\0'});
  }
  if (!lines || std::ranges::none_of(plain, &Frame::in_program)) return plain;
  const auto known = SourceFrames(offsets);
  std::vector<Frame> frames;
  for (std::size_t i = 0; i < plain.size(); ++i) {
    const bool has_source = plain[i].in_program && known.contains(offsets[i]);
    for (const Frame& frame : has_source ? known.at(offsets[i]) : std::vector{plain[i]}) {
      if (frames.emplace_back(frame).file.empty()) frames.back().file = plain[i].file;
    }
  }
  return frames;
}

}  // namespace steptare::internal
