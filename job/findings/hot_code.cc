#include "job/findings/hot_code.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text/format.h"
#include "base/text/text.h"
#include "job/findings/rules.h"

namespace steptare::internal {
namespace {

std::string_view DoingOf(const ChargedStack& stack) {
  return stack.frames.empty() ? "" : std::string_view(stack.frames.back().function);
}

bool IsInference(const ChargedStack& stack) { return stack.slot.part == "inference"; }

bool IsOutsideModel(const ChargedStack& stack) {
  return stack.IsIn(Category::kOther) || stack.slot.part == kRestPart;
}

// What other findings are about is left out.
bool IsOfUsualStep(const ChargedStack& stack) {
  return stack.IsNet() && stack.slot.part != "gc" && !stack.Has(kFirstStepMark) &&
         !stack.Has(kAnomalyMark);
}

// The lines under which the model works too, or several stages of a step.
std::set<CodeFrame> SharedLines(const std::vector<const ChargedStack*>& stacks,
                                const Profile::Filter& is_fault) {
  std::map<CodeFrame, std::pair<double, double>> seconds;  // All, and those that are no fault.
  StacksByStage stages;
  for (const ChargedStack* stack : stacks) {
    const bool is_rest = IsOutsideModel(*stack) || IsInference(*stack);
    stages[is_rest ? "rest" : stack->slot.part].push_back(stack);
    for (const CodeFrame& frame : stack->frames) {
      seconds[frame].first += stack->weight.seconds;
      seconds[frame].second += is_fault(*stack) ? 0 : stack->weight.seconds;
    }
  }
  std::set<CodeFrame> shared = WholeLoops(stages);
  for (const auto& [frame, sums] : seconds) {
    if (sums.second > sums.first / 10) shared.insert(frame);
  }
  return shared;
}

// The lines outside the model whose tensors are so small that Python has a third of their time.
std::set<CodeFrame> SmallOperations(const Profile& profile, const std::string& prefix) {
  std::map<CodeFrame, std::pair<double, double>> seconds;  // In Python, and in native code.
  for (const ChargedStack& stack : profile.stacks()) {
    if (stack.prefix != prefix || stack.Line() == nullptr || !IsOutsideModel(stack)) continue;
    auto& [python, native] = seconds[*stack.Line()];
    if (DoingOf(stack) != kWaitMark)
      (DoingOf(stack) == kPythonMark ? python : native) += stack.weight.seconds;
  }
  std::set<CodeFrame> lines;
  for (const auto& [line, sums] : seconds) {
    if (sums.second > 0 && sums.first >= sums.second / 2) lines.insert(line);
  }
  return lines;
}

// What a user would mend as one: all below the outermost line that is not shared. Plain Python, and
// Python between small tensor operations, is taken by function, since a loop has several lines.
CodeFrame PieceOfCode(const ChargedStack& stack, const std::set<CodeFrame>& shared,
                      const std::set<CodeFrame>& small) {
  int last = stack.charged;
  while (last > 0 && stack.frames[last].function == "<genexpr>" && stack.frames[last - 1].HasLine())
    --last;
  for (int i = 0; i < last; ++i) {
    if (stack.frames[i].HasLine() && !shared.contains(stack.frames[i])) return stack.frames[i];
  }
  CodeFrame piece = stack.frames[last];
  const bool calls_nothing = stack.charged + 2 == std::ssize(stack.frames);
  if (small.contains(piece) ||
      (DoingOf(stack) == kPythonMark && (calls_nothing || shared.contains(piece))))
    piece.line = 0;
  return piece;
}

std::string WhereText(const CostlyLine& line) {
  const std::string calls = CallsText(line);
  return Format("{}{}{}", LineText(line.at), line.in_worker ? ", in a worker" : "",
                calls.empty() ? "" : ", which calls " + calls);
}

// What it does, and what to do about that.
std::pair<std::string, std::string> Remedy(std::string_view doing, const CostlyLine& line) {
  const bool is_outside = line.slot.part.empty() || line.slot.part == kRestPart;
  const std::string place =
      is_outside ? "outside the model and the optimiser" : "in " + line.slot.part;
  if (doing == "inference") {
    return {"It calls a model without gradients.",
            "Do that less often, in fewer and larger calls, or keep results that do not change."};
  }
  if (doing == kGilMark) {
    return {"That is another thread, which holds the GIL while the loop waits for it.",
            "Move that work to a process of its own, or do less of it."};
  }
  if (doing == kWaitMark) {
    return {Format("It is {}, and waits: in a sleep, or for a disk, network or thread.", place),
            "Take the wait out of the step: do it less often, or leave it to a background thread."};
  }
  if (doing == kPythonMark) {
    return {Format("It is {}, and its time goes to Python, not to tensor arithmetic.", place),
            is_outside
                ? "Do it less often, or in fewer calls: on whole tensors, not in a Python loop."
                : "Do it on whole tensors in place of a Python loop, or once before the "
                  "loop if its result does not change."};
  }
  return {Format("It is {}, and runs tensor operations or other native code.", place),
          "Do it less often, or in fewer operations: in place, or with torch._foreach_ functions."};
}

}  // namespace

bool Computes(const ChargedStack& stack) {
  return !DoingOf(stack).empty() && DoingOf(stack) != kWaitMark;
}

std::vector<HotCode> HotCodeOf(const Profile& profile, const PrefixTotals& prefix,
                               const HotCodeOptions& options) {
  // Without a forward and a backward to tell by, any arithmetic may be the model's.
  const double backward = SecondsUnder(prefix.parts, "backward");
  const bool knows_model =
      !options.on_device && backward > 0 && SecondsUnder(prefix.parts, "forward") >= backward / 10;
  const std::set<CodeFrame> small =
      knows_model ? SmallOperations(profile, prefix.name) : std::set<CodeFrame>();
  const Profile::Filter is_fault = [&](const ChargedStack& stack) {
    const std::string_view doing = DoingOf(stack);
    if (doing == kGilMark) return stack.slot.part != "communication";
    if (stack.IsIn(Category::kDataWait) || stack.slot.part == "communication" ||
        (stack.slot.part == "optimizer" && !options.in_optimizer))
      return false;
    return doing == kPythonMark || doing == kWaitMark || IsInference(stack) ||
           (doing == kLossMark && small.contains(*stack.Line())) ||
           (doing == kNativeMark && knows_model && IsOutsideModel(stack));
  };
  std::vector<const ChargedStack*> stacks;
  for (const ChargedStack& stack : profile.stacks()) {
    if (stack.prefix == prefix.name && stack.Line() != nullptr && IsOfUsualStep(stack))
      stacks.push_back(&stack);
  }
  std::set<CodeFrame> shared = SharedLines(stacks, is_fault);
  std::map<CodeFrame, std::set<const ChargedStack*>> pieces;
  for (const ChargedStack* stack : stacks) {
    // Another thread holds the loop up in every stage.
    if (is_fault(*stack))
      pieces[PieceOfCode(*stack, DoingOf(*stack) == kGilMark ? std::set<CodeFrame>() : shared,
                         small)]
          .insert(stack);
  }
  std::vector<HotCode> found;
  for (const auto& [piece, own] : pieces) {
    const Profile::Filter is_own = [&](const ChargedStack& stack) { return own.contains(&stack); };
    const std::vector<CostlyLine> lines = profile.Lines(is_own, /*by_function=*/true);
    if (lines.empty()) continue;
    HotCode& hot = found.emplace_back(HotCode{profile.PriceOf(is_own)});
    std::map<std::string_view, double> doings;
    for (const ChargedStack* stack : own) {
      doings[IsInference(*stack)              ? "inference"
             : small.contains(*stack->Line()) ? kPythonMark
                                              : DoingOf(*stack)] += stack->weight.seconds;
      if (Computes(*stack)) hot.running += stack->weight.seconds;
    }
    const std::string_view doing =
        std::ranges::max_element(doings, {}, [](auto& of) { return of.second; })->first;
    const CostlyLine& top = lines.front();
    const bool is_there = piece.file == top.at.file && piece.function == top.at.function;
    const auto [what, advice] = Remedy(doing, top);
    hot.is_inference = doing == "inference";
    hot.advice = advice;
    hot.line = LineText(is_there ? top.at : piece);
    hot.where =
        top.seconds >= 0.8 * hot.seconds || is_there
            ? Format("at {}. {}{}", WhereText(top),
                     is_there ? "" : Format("It is called from {}. ", LineText(piece)), what)
            : Format("in what {} calls, most of all at {}. {}", LineText(piece), WhereText(top),
                     what);
  }
  std::ranges::stable_sort(found, std::greater(), &HotCode::seconds);
  return found;
}

HotCode Together(const std::vector<HotCode>& pieces) {
  HotCode all{.where = "in code other than the model's arithmetic, most of all at ",
              .advice = "The time is spread over many lines: `steptare lines` lists them."};
  for (const HotCode& piece : pieces) {
    all.seconds += piece.seconds;
    all.running += piece.running;
    all.samples += piece.samples;
    all.error = std::hypot(all.error, piece.error);
    if (&piece < pieces.data() + 3) all.where += (&piece == pieces.data() ? "" : "; ") + piece.line;
  }
  all.where += '.';
  return all;
}

std::string LinesOf(const Profile& profile, const Profile::Filter& meant) {
  const Price all = profile.PriceOf(meant);
  std::string text;
  int named = 0;
  for (const CostlyLine& line : profile.Lines(meant, /*by_function=*/true)) {
    if (line.seconds < 0.15 * all.seconds || line.samples < 2 * kFewestSamples || ++named > 3)
      continue;
    if (line.seconds > 0.95 * all.seconds)
      return " Nearly all of that is at " + WhereText(line) + ".";
    text += Format("{} {} % {}at {}", named == 1 ? " Of that, about" : ";",
                   Fixed(100 * line.seconds / all.seconds, 0), named == 1 ? "is " : "",
                   WhereText(line));
  }
  return text.empty() ? text : text + ".";
}

}  // namespace steptare::internal
