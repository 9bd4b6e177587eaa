// One unbroken piece of tare, as exporters receive it. Plain values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "steptare/snapshot.h"

namespace steptare {

// What a detector knows of a compile. Free text: it goes to logs, never to a label.
struct CompileDetails {
  std::string function;
  std::string reason;  // Why it was compiled again.
  std::optional<bool> cache_hit;

  bool operator==(const CompileDetails&) const = default;
};

// The events of a prefix add up to its gross time less its net time, exactly.
struct TareEvent {
  std::string prefix;
  // The step of `prefix` in which it fell, counted from 1 in this process. Tare between two steps
  // belongs to the later one.
  std::int64_t step = 0;
  std::int64_t global_step = 0;
  // Compile, checkpoint or prepare. Empty for a nested phase, which `nested_prefix` names.
  std::optional<Category> category;
  std::string nested_prefix;
  Duration start{};  // Since the start of the run.
  Duration duration{};
  // For a compile. One that crosses a step or a phase comes in pieces; `continued` marks those
  // that are not counted as a compile of their own.
  std::string backend;
  bool continued = false;
  CompileDetails details;

  bool operator==(const TareEvent&) const = default;
};

}  // namespace steptare
