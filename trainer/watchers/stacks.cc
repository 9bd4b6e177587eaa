#include "trainer/watchers/stacks.h"

#include <algorithm>
#include <array>
#include <map>

#include "metrics/process/environment.h"
#include "steptare/text.h"
#include "trainer/watchers/flight_recorder.h"
#include "trainer/watchers/native_frames.h"
#include "trainer/watchers/proc.h"
#include "trainer/watchers/stack_capture.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxStackBytes = 15'000;  // An event has room for that.
constexpr std::size_t kPythonFramesShown = 32;
constexpr std::size_t kNativeFramesShown = 14;

using Frames = std::vector<Frame>;

bool HasAny(const std::string& text, std::initializer_list<const char*> parts) {
  return std::ranges::any_of(parts, [&](const char* part) { return text.find(part) != text.npos; });
}

// By thread, from what faulthandler writes.
std::map<std::uintptr_t, Frames> PythonFrames(std::string_view dumped) {
  std::map<std::uintptr_t, Frames> threads;
  Frames* frames = nullptr;
  for (const std::string_view line : Words(dumped, '\n')) {
    if (const std::size_t at = line.find("hread 0x"); at != line.npos && !line.starts_with(' '))
      frames = &threads[ParseNumber<std::uintptr_t>(line.substr(at + 8, 16), 16).value_or(0)];
    const std::size_t end = line.rfind("\", line ");
    const std::size_t name = line.find(" in ", end);
    if (frames == nullptr || !line.starts_with("  File \"") || name == line.npos) continue;
    const std::string file(line.substr(8, end - 8));
    frames->push_back({std::string(line.substr(name + 4)), file,
                       static_cast<int>(NumberAfter(line.substr(end + 8), "").value_or(0)),
                       !HasAny(file, {"-packages/", "/lib/python3", "<frozen", "/steptare/_",
                                      "/torchinductor_"})});
    // Below this a forked worker has its parent's frames.
    if (frames->back().function == "_bootstrap") frames = nullptr;
  }
  return threads;
}

std::string PlaceOf(const Frame& frame) {
  return frame.file.substr(frame.file.rfind('/') + 1) +
         (frame.line > 0 ? ":" + std::to_string(frame.line) : "");
}

bool IsTheProgramsOwn(const Frame& frame) {
  return frame.in_program &&
         !HasAny(frame.file, {"/include/c++/", "/include/torch/", "/include/ATen/", "/include/c10/",
                              "include/steptare/", "/usr/include/"}) &&
         !HasAny(frame.function, {"std::", "steptare::"});
}

// With `installed`, a program that is itself a package will do.
bool SetPlace(Wait& wait, const Frames& frames, bool installed) {
  auto own = std::ranges::find_if(frames, IsTheProgramsOwn);
  if (own == frames.end() && installed) {
    own = std::ranges::find_if(frames, [](const Frame& frame) {
      return HasAny(frame.file, {"-packages/"}) &&
             !HasAny(frame.file, {"-packages/torch/", "-packages/steptare/"});
    });
  }
  if (own == frames.end()) return false;
  wait.where =
      ValidUtf8(own->line > 0 ? PlaceOf(*own) : own->function + " in " + PlaceOf(*own), 200);
  // A decorator's frame tells nothing.
  while (own != frames.begin()) {
    --own;
    if (!HasAny(own->function, {"wrap", "decorat"})) break;
  }
  wait.call = IsTheProgramsOwn(*own) ? "" : ValidUtf8(own->function, 100);
  return true;
}

std::string FramesText(const Frames& frames, std::size_t shown) {
  std::string text;
  for (std::size_t i = 0; i < frames.size(); ++i) {
    const Frame& frame = frames[i];
    const bool is_python = frame.file.ends_with(".py");
    if (i < shown || (frame.line > 0 && IsTheProgramsOwn(frame))) {
      text += "    " + frame.function + " (" +
              (is_python ? frame.file + ":" + std::to_string(frame.line) : PlaceOf(frame)) + ")\n";
    } else if (!text.ends_with("...\n")) {
      text += "    ...\n";
    }
  }
  return text;
}

// Threads that stand alike are listed once.
class Listing {
 public:
  void Add(const std::string& title, const Frames& python, const Frames& native) {
    std::string text = FramesText(python, kPythonFramesShown);
    if (!python.empty() && !native.empty()) text += "   native:\n";
    text += FramesText(native, kNativeFramesShown);
    if (text.empty())
      text = "    no stack: it takes no signal, or was not forked from this process\n";
    const auto alike = std::ranges::find(groups_, text, &Group::text);
    alike != groups_.end() ? void(++alike->more) : groups_.push_back({title, std::move(text)});
  }

  std::string Text() const {
    std::string out;
    for (const Group& group : groups_) {
      if (out.size() + group.text.size() > kMaxStackBytes) return out + "  and more threads\n";
      out += "  " + group.title +
             (group.more > 0 ? ", and " + std::to_string(group.more) + " alike" : "") + ":\n" +
             group.text;
    }
    return out;
  }

 private:
  struct Group {
    std::string title;
    std::string text;
    int more = 0;
  };
  std::vector<Group> groups_;
};

}  // namespace

std::string Locate(Wait& wait, pid_t loop_thread, const std::vector<pid_t>& workers) {
  std::vector<ProcessStacks> all = CaptureStacks(workers);
  Listing listing;
  // The loop's thread first, then the workers, and then the other threads.
  for (const int pass : {0, 1, 2}) {
    for (const ProcessStacks& process : all) {
      if ((pass == 1) == (&process == all.data())) continue;
      auto python = PythonFrames(process.dumped);
      if (process.threads.empty()) listing.Add("worker " + std::to_string(process.process), {}, {});
      for (const ThreadStack& thread : process.threads) {
        if (pass != 1 && (pass == 0) != (thread.id == loop_thread)) continue;
        const Frames& own = python[thread.handle];
        const bool may_tell =
            pass == 0 || (wait.category == Name(Category::kDataWait) && !wait.call.empty() &&
                          (pass == 1 || process.dumped.empty()));
        const Frames native = NativeFrames(thread.frames, may_tell && process.dumped.empty());
        if (may_tell) {
          // A loader's own line says more than the loop that waits for it.
          const bool placed = SetPlace(wait, process.dumped.empty() ? native : own, pass == 0);
          if (placed && pass != 0) wait.call.clear();
        }
        if (pass == 0)
          wait.in_collective = std::ranges::any_of(native, [](const Frame& frame) {
            return HasAny(frame.function, {"c10d::", "gloo::"});
          });
        listing.Add(pass == 1 ? "worker " + std::to_string(thread.id)
                              : (pass == 0 ? "the loop's thread " : "thread ") +
                                    std::to_string(thread.id) + " (" + thread.name + ")",
                    own, native);
      }
    }
  }
  wait.in_collective = wait.in_collective || wait.part == "communication";
  std::string text = listing.Text();
  if (const std::optional<Collective> latest = LatestCollective()) {
    wait.collectives = latest->number;
    // On an accelerator the thread waits for the device, in any call.
    wait.in_collective =
        wait.in_collective || (latest->open && wait.category != Name(Category::kDataWait));
    if (latest->open && wait.in_collective) wait.call = ValidUtf8(latest->name, 100);
    text.insert(0, "  collectives entered: " + std::to_string(latest->number) +
                       (latest->open ? "; not ended: " : "; the last, which has ended: ") +
                       latest->name + "\n");
  }
  return ValidUtf8(text);
}

}  // namespace steptare::internal
