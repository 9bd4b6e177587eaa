#include "job/lines.h"

#include <algorithm>
#include <cmath>

#include "base/text/format.h"

namespace steptare::internal {
namespace {

std::string_view PackageOf(const CodeFrame& frame) {
  return std::string_view(frame.file).substr(0, frame.file.find('/'));
}

// The innermost own line. If that only starts the loop or asks a loader for a batch, the innermost
// line of the package that does the work.
int ChargedLine(const std::vector<CodeFrame>& frames, const std::set<CodeFrame>& whole_loops) {
  const auto count = static_cast<int>(frames.size());
  int line = -1;
  int loader = -1;
  for (int i = 0; i < count; ++i) {
    if (frames[i].kind == CodeFrame::kOwn) line = i;
    if (frames[i].function == kLoaderMark || frames[i].function == kWorkerMark) loader = i;
  }
  if (line > loader && !whole_loops.contains(frames[line])) return line;
  std::string_view package;
  for (int i = line + 1; i < count; ++i) {
    if (frames[i].kind != CodeFrame::kPackage) continue;
    if (package.empty() && i > loader && !whole_loops.contains(frames[i]))
      package = PackageOf(frames[i]);
    const bool has_own_loader =
        line >= 0 && frames[line].kind == CodeFrame::kOwn && !whole_loops.contains(frames[line]);
    if (package.empty() ? !has_own_loader : PackageOf(frames[i]) == package) line = i;
  }
  return line;
}

template <typename Key>
Key Heaviest(const std::map<Key, double>& seconds) {
  return std::ranges::max_element(seconds, {}, [](auto& entry) { return entry.second; })->first;
}

CostlyLine Described(std::span<const ChargedStack* const> stacks) {
  std::map<std::pair<CodeFrame, TimeSlot>, double> places;
  for (const ChargedStack* stack : stacks)
    places[{*stack->Line(), stack->slot}] += stack->weight.seconds;
  CostlyLine line{.prefix = stacks.front()->prefix};
  std::tie(line.at, line.slot) = Heaviest(places);
  double in_worker = 0;  // Less the rest.
  std::map<CodeFrame, double> first;
  std::map<CodeFrame, std::map<CodeFrame, double>> last;
  for (const ChargedStack* stack : stacks) {
    if (*stack->Line() != line.at) continue;
    std::vector<CodeFrame> below;
    for (const CodeFrame& frame : std::span(stack->frames).subspan(stack->charged + 1)) {
      if (frame.kind != CodeFrame::kMark)
        below.push_back({CodeFrame::kCallee, frame.function, frame.file});
    }
    if (below.empty()) below.emplace_back();
    first[below.front()] += stack->weight.seconds;
    last[below.front()][below.back()] += stack->weight.seconds;
    in_worker += stack->Has(kWorkerMark) ? stack->weight.seconds : -stack->weight.seconds;
  }
  line.in_worker = in_worker > 0;
  line.calls = Heaviest(first);
  if (const CodeFrame deepest = Heaviest(last[line.calls]); deepest != line.calls)
    line.down_to = deepest;
  return line;
}

}  // namespace

std::set<CodeFrame> WholeLoops(const StacksByStage& stages) {
  std::set<CodeFrame> once;
  std::set<CodeFrame> twice;
  for (const auto& [stage, stacks] : stages) {
    double all = 0;
    std::map<CodeFrame, double> seconds;
    for (const ChargedStack* stack : stacks) {
      all += stack->weight.seconds;
      for (const CodeFrame& frame : stack->frames) seconds[frame] += stack->weight.seconds;
    }
    for (const auto& [frame, own] : seconds) {
      if (frame.HasLine() && own >= 0.3 * all && !once.insert(frame).second) twice.insert(frame);
    }
  }
  return twice;
}

bool ChargedStack::Has(std::string_view mark) const {
  return std::ranges::count(frames, mark, &CodeFrame::function) > 0;
}

Profile::Profile(std::span<const PrefixTotals> prefixes) {
  for (const PrefixTotals& prefix : prefixes) {
    if (prefix.stacks.empty()) continue;
    const std::size_t first = stacks_.size();
    std::map<TimeSlot, double> sampled;
    const StackTable table(prefix.stacks);
    for (const auto& [key, weight] : table.entries()) {
      stacks_.push_back({CodeStack::Of(key), prefix.name, weight});
      sampled[stacks_.back().slot] += weight.seconds;
    }
    // A log's stacks are older than its totals. The steps since are taken to be like those before.
    const double growth = std::clamp(
        static_cast<double>(prefix.steps) / std::max(static_cast<double>(prefix.stack_steps), 1.0),
        1.0, 2.0);
    std::map<TimeSlot, double> booked = SecondsBySlot(prefix);
    for (ChargedStack& stack : std::span(stacks_).subspan(first)) {
      const bool recurs = stack.IsIn(Category::kStep) || stack.IsIn(Category::kDataWait);
      stack.weight = stack.weight * std::clamp(booked[stack.slot] / sampled[stack.slot], 0.0,
                                               recurs && prefix.stack_steps > 0 ? growth : 1);
      slots_[{prefix.name, stack.slot}] += stack.weight;
    }
  }
  std::erase_if(stacks_, [](const ChargedStack& stack) { return stack.weight.seconds <= 0; });
  StacksByStage stages;
  for (const ChargedStack& stack : stacks_) {
    const std::string& part = stack.slot.part;
    const bool is_model = part == "forward" || part == "backward" || part == "optimizer";
    if (is_model || stack.IsIn(Category::kDataWait)) stages[part].push_back(&stack);
  }
  const std::set<CodeFrame> whole_loops = WholeLoops(stages);
  for (ChargedStack& stack : stacks_) stack.charged = ChargedLine(stack.frames, whole_loops);
}

// Each slot's time is exact, so only a share of it is in doubt. One more sample on the other side
// keeps a share of all or nothing from seeming certain.
Price Profile::PriceOf(std::span<const ChargedStack* const> stacks) const {
  std::map<std::pair<std::string, TimeSlot>, SampleWeight> by_slot;
  for (const ChargedStack* stack : stacks) by_slot[{stack->prefix, stack->slot}] += stack->weight;
  SampleWeight sum;
  double variance = 0;
  for (const auto& [slot, own] : by_slot) {
    const SampleWeight& all = slots_.at(slot);
    const double share = own.seconds / all.seconds;
    variance += own.squares * std::pow(1 - share, 2) +
                std::max(all.squares - own.squares, 0.0) * share * share +
                std::pow(own.squares / own.seconds, 2);
    sum += own;
  }
  return {sum.seconds, 1.96 * std::sqrt(variance), sum.Samples()};
}

Price Profile::PriceOf(const Filter& meant) const {
  std::vector<const ChargedStack*> stacks;
  for (const ChargedStack& stack : stacks_) {
    if (meant(stack)) stacks.push_back(&stack);
  }
  return PriceOf(stacks);
}

std::vector<CostlyLine> Profile::Lines(const Filter& meant, bool by_function) const {
  std::map<std::tuple<std::string, TimeSlot, CodeFrame>, std::vector<const ChargedStack*>> groups;
  for (const ChargedStack& stack : stacks_) {
    if (stack.Line() == nullptr || (meant && !meant(stack))) continue;
    CodeFrame at = *stack.Line();
    if (by_function && at.function != "<module>") at.line = 0;
    groups[{stack.prefix, by_function ? TimeSlot() : stack.slot, at}].push_back(&stack);
  }
  std::vector<CostlyLine> lines;
  for (const auto& [key, stacks] : groups) {
    const Price price = PriceOf(stacks);
    if (price.samples < kFewestSamples - 0.5) continue;
    static_cast<Price&>(lines.emplace_back(Described(stacks))) = price;
  }
  std::ranges::stable_sort(lines, std::greater(), &CostlyLine::seconds);
  return lines;
}

std::string LineText(const CodeFrame& frame) {
  return Format("{}:{}{}", frame.file, frame.line,
                frame.function == "<module>" ? "" : " in " + frame.function);
}

std::string CallsText(const CostlyLine& line) {
  const auto named = [](const CodeFrame& frame) {
    return frame.function == "<module>" ? "the import of " + frame.file
                                        : Format("{} ({})", frame.function, frame.file);
  };
  if (line.calls.function.empty()) return "";
  return named(line.calls) +
         (line.down_to.function.empty() ? "" : ", down to " + named(line.down_to));
}

std::string DifferingLine(const PrefixTotals& slow, std::span<const PrefixTotals* const> others) {
  const auto per_step = [](const PrefixTotals& prefix) {
    std::map<CodeFrame, Price> prices;
    const auto steps = static_cast<double>(std::max<std::int64_t>(prefix.steps, 1));
    for (const CostlyLine& line : Profile({&prefix, 1}).Lines([](const ChargedStack& stack) {
           return stack.IsNet() && stack.slot.part != "communication";
         })) {
      prices[line.at].seconds += line.seconds / steps;
      prices[line.at].error += line.error / steps;
    }
    return prices;
  };
  std::map<CodeFrame, double> most;
  for (const PrefixTotals* other : others) {
    if (other->stacks.empty()) return "";
    for (const auto& [at, price] : per_step(*other)) most[at] = std::max(most[at], price.seconds);
  }
  std::map<CodeFrame, double> excess = {
      {{}, 0.02 * Seconds(slow.Net()) / std::max(static_cast<double>(slow.steps), 1.0)}};
  for (const auto& [at, price] : per_step(slow))
    excess[at] = price.seconds - price.error - most[at];
  const CodeFrame at = Heaviest(excess);
  return at.file.empty() ? "" : LineText(at);
}

}  // namespace steptare::internal
