#include "trainer/stacks/stack_reader.h"

#include <cxxabi.h>

#include <memory>

#include "base/process/own_thread.h"
#include "base/process/proc.h"
#include "trainer/stacks/source_lines.h"

namespace steptare::internal {

void StackReader::Prepare() {
  Unwinder::Load();
  Addr2line();
}

std::vector<StackReader::Thread> StackReader::ListThreads() {
  std::vector<Thread> threads;
  for (const pid_t id : NumbersIn(ProcOf(process()) + "/task")) {
    std::string name = NameOfThread(process(), id);
    if (!name.empty() && name != kOwnThreadName) threads.push_back({id, std::move(name)});
  }
  python_.ListThreads();
  return threads;
}

Frame StackReader::Name(Address code) {
  Binary* binary = binaries_.At(code);
  if (binary == nullptr) return {Hex(code), "generated code"};
  const std::string symbol = binary->FunctionAt(code);
  const std::unique_ptr<char, void (*)(void*)> spelt(
      symbol.starts_with("_Z") ? abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr)
                               : nullptr,
      std::free);
  return {symbol.empty() ? Hex(code - binary->bias()) : ShortName(spelt ? spelt.get() : symbol),
          binary->path(), 0, binary->is_program()};
}

void StackReader::FindLines(const std::vector<Address>& code) {
  std::vector<Address> asked;
  Address bias = 0;
  for (const Address address : code) {
    const Binary* binary = binaries_.At(address);
    if (binary == nullptr || !binary->is_program() || !lines_.try_emplace(address).second) continue;
    bias = binary->bias();
    asked.push_back(address - bias);
  }
  for (auto& [address, frames] : SourceLines(ProcOf(process()) + "/exe", asked))
    lines_[address + bias] = std::move(frames);
}

Frames StackReader::Native(pid_t thread, bool lines) {
  if (!refusal().empty()) return {.gap = refusal()};
  const Unwound unwound = unwinder_.Unwind(thread);
  if (lines) FindLines(unwound.code);
  Frames native{.gap = unwound.gap};
  for (const Address code : unwound.code) {
    const auto [named, is_new] = names_.try_emplace(code);
    if (is_new) named->second = Name(code);
    const auto source = lines_.find(code);
    const bool has_source = source != lines_.end() && !source->second.empty();
    for (const Frame& frame : has_source ? source->second : std::vector{named->second}) {
      if (native.frames.emplace_back(frame).file.empty())
        native.frames.back().file = named->second.file;
    }
  }
  return native;
}

}  // namespace steptare::internal
