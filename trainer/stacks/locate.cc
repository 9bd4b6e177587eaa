#include "trainer/stacks/locate.h"

#include <unistd.h>

#include <algorithm>

#include "base/process/secrets.h"
#include "base/text/format.h"
#include "base/text/text.h"
#include "trainer/stacks/stack_reader.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxStackBytes = 15'000;  // An event has room for that.
constexpr std::size_t kPythonFramesShown = 32;
constexpr std::size_t kNativeFramesShown = 14;
constexpr std::size_t kMaxWorkersRead = 64;

bool HasAny(const std::string& text, std::initializer_list<const char*> parts) {
  return std::ranges::any_of(parts, [&](const char* part) { return text.find(part) != text.npos; });
}

struct ThreadStack {
  std::string title;
  Frames python;
  Frames native;
  bool is_interpreted = false;  // Its native frames are then the interpreter's, and name no line.

  const std::vector<Frame>& Telling() const { return (is_interpreted ? python : native).frames; }
  bool Calls(const char* function) const {
    return std::ranges::count(python.frames, function, &Frame::function) > 0;
  }
};

ThreadStack StackOf(StackReader& reader, pid_t thread, std::string title, bool lines) {
  ThreadStack stack{std::move(title), reader.Python(thread)};
  std::vector<Frame>& python = stack.python.frames;
  // Below this a forked worker has its parent's frames.
  const auto start = std::ranges::find(python, "_bootstrap", &Frame::function);
  if (start != python.end()) python.erase(start + 1, python.end());
  stack.is_interpreted = !python.empty() || !stack.python.gap.empty();
  stack.native = reader.Native(thread, lines && !stack.is_interpreted);
  return stack;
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
bool SetPlace(Wait& wait, const std::vector<Frame>& frames, bool installed) {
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

void PlaceLoop(Wait& wait, const ThreadStack& loop) {
  wait.where = wait.call = "";
  SetPlace(wait, loop.Telling(), /*installed=*/true);
  wait.in_collective = wait.part == "communication" ||
                       std::ranges::any_of(loop.native.frames, [](const Frame& frame) {
                         return HasAny(frame.function, {"c10d::", "gloo::"});
                       });
}

// Whether the loop only waits for what another thread or process is to hand it.
bool WaitsForAnother(const Wait& wait, const ThreadStack& loop) {
  if (wait.category != Name(Category::kDataWait) || wait.call.empty()) return false;
  return !loop.is_interpreted ||
         HasAny(loop.python.frames.front().file, {"/threading.py", "/selectors.py", "/queue.py",
                                                  "/multiprocessing/", "/concurrent/futures/"});
}

std::string FramesText(const Frames& stack, std::size_t shown, bool is_python) {
  std::string text;
  for (std::size_t i = 0; i < stack.frames.size(); ++i) {
    const Frame& frame = stack.frames[i];
    if (i < shown ||
        (frame.line > 0 && IsTheProgramsOwn(frame) && text.size() < kMaxStackBytes / 3)) {
      text +=
          Format("    {} ({})\n", frame.function,
                 is_python ? Format("{}:{}", ShortPath(frame.file), frame.line) : PlaceOf(frame));
    } else if (!text.ends_with("...\n")) {
      text += "    ...\n";
    }
  }
  if (stack.gap.empty() || text.ends_with("...\n")) return text;
  return Format("{}    {}{} frames: {}\n", text, text.empty() ? "no " : "no more ",
                is_python ? "Python" : "native", stack.gap);
}

// Threads that stand alike are listed once.
class Listing {
 public:
  void Add(const ThreadStack& stack) {
    std::string text = FramesText(stack.python, kPythonFramesShown, /*is_python=*/true);
    if (!text.empty() && !stack.native.frames.empty()) text += "   native:\n";
    text += FramesText(stack.native, kNativeFramesShown, /*is_python=*/false);
    const auto alike = std::ranges::find(groups_, text, &Group::text);
    if (alike == groups_.end()) return groups_.push_back({stack.title, std::move(text)});
    ++alike->more;
  }

  std::string Text() const {
    std::string out;
    for (const Group& group : groups_) {
      const std::string entry =
          Format("  {}{}:\n{}", group.title,
                 group.more > 0 ? Format(", and {} alike", group.more) : "", group.text);
      if (!out.empty() && out.size() + entry.size() > kMaxStackBytes)
        return out + "  and more threads\n";
      out += entry;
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

ThreadStack FirstThreadOf(pid_t process, const std::string& role) {
  StackReader reader(process);
  reader.ListThreads();
  return StackOf(reader, process, Format("{} {}", role, process), /*lines=*/false);
}

std::string TitleOf(const StackReader::Thread& thread) {
  return Format("thread {} ({})", thread.id, thread.name);
}

// Takes it out of `threads`.
ThreadStack LoopsStack(StackReader& reader, std::vector<StackReader::Thread>& threads,
                       pid_t loop_thread, bool lines) {
  const auto id = &StackReader::Thread::id;
  auto found = std::ranges::find(threads, loop_thread, id);
  const bool lives = found != threads.end();
  if (!lives) found = std::ranges::find(threads, reader.process(), id);
  if (found == threads.end())
    return {"the loop's thread", {}, {.gap = "the system does not list it"}};
  ThreadStack stack =
      StackOf(reader, found->id, (lives ? "the loop's " : "the main ") + TitleOf(*found), lines);
  threads.erase(found);
  return stack;
}

}  // namespace

std::string Locate(Wait& wait, const Suspects& suspects) {
  StackReader reader(suspects.process);
  if (!reader.refusal().empty()) {
    PlaceLoop(wait, {});
    return "  no stacks: " + reader.refusal() + "\n";
  }
  std::vector<StackReader::Thread> threads = reader.ListThreads();
  const ThreadStack loop = LoopsStack(reader, threads, suspects.loop_thread, /*lines=*/true);
  PlaceLoop(wait, loop);
  Listing listing;
  listing.Add(loop);
  for (const pid_t rank : suspects.stopped) listing.Add(FirstThreadOf(rank, "the stopped process"));
  // A loader's own line says more than the loop that waits for it.
  bool asks_loader = WaitsForAnother(wait, loop);
  const auto add = [&](const ThreadStack& stack, bool may_be_loader) {
    if (asks_loader && may_be_loader && SetPlace(wait, stack.Telling(), /*installed=*/false)) {
      wait.call.clear();
      asks_loader = false;
    }
    listing.Add(stack);
  };
  for (std::size_t i = 0; i < std::min(suspects.workers.size(), kMaxWorkersRead); ++i) {
    const ThreadStack worker = FirstThreadOf(suspects.workers[i], "worker");
    // Under torch's loader, any other process has nothing to do with the wait.
    add(worker,
        worker.is_interpreted && (!loop.Calls("_next_data") || worker.Calls("_worker_loop")));
  }
  for (const StackReader::Thread& thread : threads) {
    const bool may_be_loader = asks_loader && !loop.is_interpreted;
    add(StackOf(reader, thread.id, TitleOf(thread), may_be_loader), may_be_loader);
  }
  return ValidUtf8(listing.Text());
}

void LocateQuickly(Wait& wait, pid_t loop_thread) {
  StackReader reader(getpid());
  std::vector<StackReader::Thread> threads = reader.ListThreads();
  const ThreadStack loop = LoopsStack(reader, threads, loop_thread, /*lines=*/false);
  PlaceLoop(wait, loop);
  if (!loop.is_interpreted) wait.where = wait.call = "";
}

}  // namespace steptare::internal
